"use strict";
// A note's text reaches the page only as text nodes, through `make`.

const get = id => document.getElementById(id);
const notes = JSON.parse(get("notes").textContent);
const {review, stopWords, vagueWords, inflections} = JSON.parse(get("extras").textContent);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function make(tag, attributes, ...children) {
  const isDrawn = tag.startsWith("svg:");
  const node = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function button(label, attributes, action) {
  const node = make("button", attributes, label);
  node.addEventListener("click", action);
  return node;
}

// ---- Notes and their links

const BACKWARD = {
  "depends-on": "needed by", "applies-to": "governed by", supersedes: "superseded by",
  contradicts: "contradicted by", "evidence-for": "supported by",
};
const byPlace = new Map();  // a place is an id, made unique: a team note and a personal one may share theirs
const precedence = note => note.asLastSeen ? 2 : Number(note.root !== "team");
for (const note of [...notes].sort((one, other) => precedence(one) - precedence(other))) {
  note.place = note.id;
  while (byPlace.has(note.place)) note.place += "~";
  byPlace.set(note.place, note);
  note.links = [];
  note.findings = [];
}

function noteWithId(id, root) {
  for (let place = id; byPlace.has(place); place += "~") if (byPlace.get(place).root === root) return byPlace.get(place);
  return byPlace.get(id);
}

for (const note of notes) {
  for (const {rel, dst} of note.edges) {
    const other = noteWithId(dst, note.root);
    other?.links.push({note, words: BACKWARD[rel]});
    if (other) note.links.push({note: other, words: rel.replace("-", " ")});
  }
}

const ROOTS = {personal: "Mine", team: "The team's", org: "The organisation's"};
const rootMark = note => ({team: note.asLastSeen ? "team, as last seen" : "team", org: "organisation"})[note.root];
const linkTo = note => make("a", {href: "#" + note.place}, note.title);
const linkToId = (id, root) => noteWithId(id, root) ? linkTo(noteWithId(id, root)) : id;

// ---- Search: BM25 over word stems, as on the command line, but without meaning

const HEAD_WEIGHT = 5, PREFIX_WEIGHT = 0.3, VAGUE_WEIGHT = 0.15, SATURATION = 3, LENGTH_SHARE = 0.75;
const UNSPACED = /([\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}]+)/u;
const stops = new Set(stopWords), vague = new Set(vagueWords);

function stem(word) {
  const ending = inflections.find(each => word.endsWith(each) && word.length - each.length >= 3 && !/[su]s$/.test(word));
  return ending ? word.slice(0, -ending.length) : word;
}

function wordsOf(text) {
  const words = [];
  const bare = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC");
  for (const chunk of bare.match(/[\p{L}\p{N}\p{M}]+/gu) || []) {
    chunk.split(UNSPACED).forEach((run, at) => {
      const parts = run.split(/(?<=[a-z])(?=[A-Z])/);
      if (at % 2) for (let start = 0; start < run.length; start++) words.push(run.slice(start, start + 2));
      else if (run) for (const word of parts.length > 1 ? [run, ...parts] : parts) words.push(word.toLowerCase());
    });
  }
  return words;
}

const index = {holders: new Map(), notes: 0, words: 0};  // `holders` has, for each stem, how often each note has it

function indexNotes(count) {
  for (const note of notes.slice(index.notes, index.notes + count)) {
    const head = wordsOf([note.title, note.id, ...note.tags, ...note.aliases].join(" ")), body = wordsOf(note.body);
    for (const [words, weight] of [[head, HEAD_WEIGHT], [body, 1]]) {
      for (const word of words.map(stem)) {
        if (!index.holders.has(word)) index.holders.set(word, new Map());
        const counts = index.holders.get(word);
        counts.set(note, (counts.get(note) || 0) + weight);
      }
    }
    note.length = head.length + body.length;
    index.words += note.length;
    index.notes += 1;
  }
}

function indexInBackground() {
  indexNotes(100);
  if (index.notes < notes.length) setTimeout(indexInBackground);
}

function scoresFor(word) {  // a word may be half typed, so those that start with it count a little too
  const scores = new Map(), root = stem(word);
  for (const [held, counts] of index.holders) {
    if (held !== root && !held.startsWith(root.length > 3 ? root : word)) continue;
    const rarity = Math.log(1 + (notes.length - counts.size + 0.5) / (counts.size + 0.5));
    for (const [note, count] of counts) {
      const length = 1 - LENGTH_SHARE + LENGTH_SHARE * note.length * notes.length / index.words;
      const score = (held === root ? 1 : PREFIX_WEIGHT) * rarity * count / (count + SATURATION * length);
      scores.set(note, Math.max(score, scores.get(note) || 0));
    }
  }
  return scores;
}

function ranked(question) {
  if (!question.trim()) return notes;
  indexNotes(notes.length);
  const words = wordsOf(question), telling = words.filter(word => !stops.has(word)), totals = new Map();
  for (const word of new Set(telling.length ? telling : words)) {
    const weight = vague.has(word) ? VAGUE_WEIGHT : 1;  // "go" may be rare in a store, and is still no subject
    for (const [note, score] of scoresFor(word)) totals.set(note, weight * score + (totals.get(note) || 0));
  }
  const worth = note => note.id === question.trim() ? Infinity : totals.get(note) * (note.archived ? 0.5 : 1);
  return [...totals.keys()].sort((one, other) => worth(other) - worth(one));
}

// ---- Markdown. What is not surely markup is shown as it was written.

const INLINE = new RegExp([
  /(?<!`)(?<ticks>`+)(?<code>[^`\n].{0,500}?)\k<ticks>(?!`)/,
  /(?<![\w*/)\]])\*\*(?<bold>[^\s*/.][^*\n]{0,500}?)(?<![\s/])\*\*(?![\w*])/,
  /(?<![^\s("])(?<slant>[*_])(?<italic>[^\s*_/.][^*_\n]{0,500}?)(?<![\s/])\k<slant>(?![^\s.,;:!?)"]|\.\w)/,
  /(?<!!)\[(?<label>[^\][\n]{1,300})\]\((?<url>https?:\/\/(?:[^\s()]|\([^\s()]*\)){1,2000})\)/,
  /\[\[(?<id>[a-z0-9-]{1,100})\]\]/,
].map(pattern => pattern.source).join("|"), "g");
const FENCE = /^\s*(`{3,}(?!.*`)|~{3,})/, ITEM = /^( {0,3})([-*+]|\d{1,9}[.)]) +/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/, TASK = /^\[([ xX])\] +(?=\S)/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/, DEEPEST = 12;

function inline(text) {
  const parts = [];
  let position = 0;
  for (const match of text.matchAll(INLINE)) {
    const {code, bold, italic, label, url, id} = match.groups;
    parts.push(text.slice(position, match.index));
    if (code) parts.push(make("code", {}, code));
    else if (bold) parts.push(make("b", {}, inline(bold)));
    else if (italic) parts.push(make("em", {}, inline(italic)));
    else if (url) parts.push(make("a", {href: url, title: url, target: "_blank", rel: "noreferrer"}, inline(label)));
    else parts.push(byPlace.has(id) ? linkToId(id) : match[0]);
    position = match.index + match[0].length;
  }
  return [...parts, text.slice(position)];
}

function takeWhile(lines, holds) {  // `lines` is a stack, with the next one last
  const taken = [];
  while (lines.length && holds(lines.at(-1))) taken.push(lines.pop());
  return taken;
}

function fence(lines) {
  const opening = lines.pop(), margin = new RegExp(`^\\s{0,${opening.search(/\S/)}}`), mark = opening.match(FENCE)[1];
  const code = takeWhile(lines, line => !(line.trim().startsWith(mark) && /^[`~]+$/.test(line.trim())));
  lines.pop();
  return make("pre", {}, code.map(line => line.replace(margin, "")).join("\n"));
}

function table(lines) {
  const cells = line => line.trim().replace(/^\||(?<!\\)\|$/g, "").match(/(?:`[^`]*`|\\\||[^|])*(?:\||$)/g).slice(0, -1);
  const row = (tag, line) => make("tr", {}, cells(line).map(cell =>
    make(tag, {}, inline(cell.replace(/(?<!\\)\|$/, "").replaceAll("\\|", "|").trim()))));
  const head = row("th", lines.pop());
  lines.pop();
  const rows = takeWhile(lines, line => line.includes("|")).map(line => row("td", line));
  return make("div", {class: "wide"}, make("table", {}, head, rows));
}

function list(lines, depth) {
  const isNumbered = line => /\d/.test(line.match(ITEM)[2]), numbered = isNumbered(lines.at(-1)), items = [];
  while (lines.length && ITEM.test(lines.at(-1)) && !RULE.test(lines.at(-1)) && isNumbered(lines.at(-1)) === numbered) {
    const first = lines.pop(), [marker, indent, sign] = first.match(ITEM), margin = new RegExp(`^\\s{0,${marker.length}}`);
    const rest = takeWhile(lines, line => !line.trim() || line.search(/\S/) > indent.length);
    const text = first.slice(marker.length), task = text.match(TASK);
    const content = blocks([text.replace(TASK, ""), ...rest.map(line => line.replace(margin, ""))], depth + 1);
    if (task) content[0].prepend(make("input", {type: "checkbox", disabled: "", ...task[1] !== " " && {checked: ""}}), " ");
    items.push(make("li", numbered ? {value: parseInt(sign)} : {}, content));
  }
  return make(numbered ? "ol" : "ul", {}, items);
}

function blockAt(lines, depth) {  // a function that takes the block off the stack, if one starts here
  const line = lines.at(-1), heading = line.match(/^(#{1,6}) +(\S.*)/);
  if (FENCE.test(line)) return () => fence(lines);
  if (RULE.test(line)) return () => (lines.pop(), make("hr", {}));
  if (heading) return () => (lines.pop(), make(heading[1].length < 3 ? "h3" : "h4", {}, inline(heading[2])));
  if (line.includes("|") && TABLE_RULE.test(lines.at(-2) || "")) return () => table(lines);
  if (depth < DEEPEST && ITEM.test(line)) return () => list(lines, depth);
  if (depth >= DEEPEST || !line.startsWith("> ")) return null;
  return () => make("blockquote", {}, blocks(takeWhile(lines, each => /^>( |$)/.test(each)).map(each => each.slice(2)), depth + 1));
}

function blocks(source, depth = 0) {
  const lines = [...source].reverse(), made = [];
  while (takeWhile(lines, line => !line.trim()), lines.length) {
    const paragraph = () => make("p", {}, inline(takeWhile(lines, line => line.trim() && !blockAt(lines, depth)).join("\n")));
    made.push((blockAt(lines, depth) || paragraph)());
  }
  return made;
}

// ---- The graph: a ring where there is room, and else a column

const DRAWN = 12, RING_WIDTH = 680, LETTER_WIDTH = 7.5;

function graph(note, width) {
  const around = note.links.slice(0, DRAWN), isRing = width >= RING_WIDTH;
  const height = isRing ? (around.length > 2 ? 410 : 110) : 44 * around.length + 44;
  const centre = isRing ? {x: width / 2, y: height / 2} : {x: 18, y: 20};
  const picture = make("svg:svg", {viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Linked notes"});
  const dot = (shown, {x, y}, r) => {
    const letters = [...shown.title], room = Math.floor((isRing ? 200 : width - x - 24) / LETTER_WIDTH);
    const place = isRing ? {x, y: y < centre.y - 1 ? y - r - 8 : y + r + 16, "text-anchor": "middle"} : {x: x + r + 8, y: y + 5};
    return make("svg:a", {href: "#" + shown.place, tabindex: -1}, make("svg:title", {}, shown.title),
      make("svg:circle", {cx: x, cy: y, r, fill: `var(--${shown.type})`, opacity: shown.archived ? 0.4 : 1,
        stroke: shown.check === "changed" ? "var(--warn)" : "none", "stroke-width": 5}),
      make("svg:text", place, letters.length > room ? letters.slice(0, room - 1).join("") + "…" : shown.title));
  };
  around.forEach((link, at) => {
    const angle = 2 * Math.PI * at / around.length, across = (centre.x - 110) * Math.cos(angle), down = 165 * Math.sin(angle);
    const {x, y} = isRing ? {x: centre.x + across, y: centre.y + down} : {x: centre.x, y: 70 + 44 * at};
    const label = isRing ? {x: centre.x + across * 0.58, y: centre.y + down * 0.58, "text-anchor": "middle"} : {x: x + 17, y: y - 12};
    picture.prepend(make("svg:line", {x1: centre.x, y1: centre.y, x2: x, y2: y}));
    picture.append(make("svg:text", {...label, class: "relation"}, link.words), dot(link.note, {x, y}, 9));
  });
  picture.append(dot(note, centre, 14));
  return picture;
}

// ---- What needs a person. A finding says what is wrong and what to do, and stands on the page of each of its notes too.

const REVIEW = "!review";  // no id has that sign
const HEADINGS = {
  conflict: "Changed on two machines", changed: "The code has changed", opposed: "These contradict each other",
  repeated: "These may say the same", "same-id": "Two notes have one id", superseded: "Superseded, but still in use",
  stale: "Not confirmed for a long time", rewritten: "Git history was rewritten", dangling: "Links to no note",
  unreadable: "Files to fix by hand",
};
const CONTEXT_WORDS = 12;
const findings = [];

function addFinding(kind, about, problem, step, prompt, details = () => []) {
  if (about.some(note => note.root === "team")) step += " Commit the team's note afterwards.";
  findings.push({kind, about, problem, step, prompt, details});
  for (const note of about) note.findings.push(findings.at(-1));
}

function difference(name, kept, lost) {  // both texts, from a little before they differ to a little after
  const [ours, theirs] = [kept, lost].map(value => (typeof value === "string" ? value : JSON.stringify(value ?? null)).split(/(?<=\s)/));
  let start = 0, end = 0;
  const shortest = Math.min(ours.length, theirs.length);
  while (start < shortest && ours[start] === theirs[start]) start++;
  while (start + end < shortest && ours.at(-1 - end) === theirs.at(-1 - end)) end++;
  const side = (label, words) => make("blockquote", {class: "difference"}, make("small", {}, `${label} ${name}`),
    start > CONTEXT_WORDS && "… ", words.slice(Math.max(start - CONTEXT_WORDS, 0), start).join(""),
    make("mark", {}, words.slice(start, words.length - end).join("")),
    words.slice(words.length - end, words.length - end + CONTEXT_WORDS).join(""), end > CONTEXT_WORDS && "…");
  return [side("The present", ours), side("The other", theirs)];
}

for (const {id, root} of review.conflicts) {
  const note = noteWithId(id, root);
  addFinding("conflict", [note], "It was changed on two machines, and one version was set aside.",
    "Keep what is right of each.", `/curate Settle the sync conflict in the note “${id}”.`,
    () => note.lost.flatMap(fields => Object.keys(fields).flatMap(name => difference(name, note[name], fields[name]))));
}
for (const note of notes.filter(each => each.outOfDate)) {
  const kind = note.check;
  const step = kind === "changed" ? "Compare it with the new code, then correct it or confirm it."
    : "It cites no code that could be compared. Confirm it if it still holds, or else archive it.";
  if (note.imported) addFinding(kind, [note], note.stale, "Import its page again.", "/curate Import this repository's changed pages again.");
  else addFinding(kind, [note], note.stale, step, `/curate Check whether the note “${note.id}” still holds.`);
}
for (const {notes: pair, ids, kind, why, difference: differing} of review.similar) {
  const [first, second] = ids.map(id => `“${id}”`);
  const [problem, step, prompt] = {
    opposed: [differing === "negation" ? "They claim opposite things." : `They give a different ${differing} for the same thing.`,
      "Decide which is right, and have it supersede the other.", `The notes ${first} and ${second} contradict each other. Find out which is right.`],
    repeated: [why[0].toUpperCase() + why.slice(1) + ".", "Keep one, with anything that only the other has.",
      `Make one note of ${first} and ${second}, if they say the same.`],
    "same-id": ["The team has a note with the same id as one of yours.", "Move what only yours says into the team's note, or give yours another id.",
      `A team note and a personal one are both called ${first}. Compare them, and settle which to keep.`],
    superseded: [`${first} supersedes ${second}, but a team note is never archived automatically.`, `Archive ${second} if it no longer holds.`,
      `The team note ${first} supersedes ${second}. Archive ${second} if that is right.`],
  }[kind];
  const quote = ({id, root, body}) => make("blockquote", {}, make("small", {}, root === "team" ? `${id} (team)` : id), body);
  addFinding(kind, pair.map(({id, root}) => noteWithId(id, root)), problem, step, `/curate ${prompt}`,
    () => pair.filter(({body}) => body).map(quote));
}
for (const {id, root, rel, dst} of review.dangling) {
  addFinding("dangling", [noteWithId(id, root)], `Its link “${rel}” leads to ${dst}, and there is no such note.`,
    "Correct the link, remove it, or write that note.", `/curate Fix the link from the note “${id}” to “${dst}”.`);
}
for (const {path, root, error} of review.unreadable) {
  const step = root === "org" ? "Tell whoever keeps the organisation's folder." : "Fix the file in an editor, or have your agent do it.";
  addFinding("unreadable", [], `${path}: ${error}`, step, "Run agent-memory doctor, and help me with the note files that it names.");
}

function copyable(text) {
  const code = make("code", {}, text);
  const copy = event => {
    getSelection().selectAllChildren(code);  // where copying is refused, the text is left selected
    if (document.execCommand("copy")) event.target.textContent = "Copied";
  };
  return make("div", {class: "prompt"}, code, button("Copy", {}, copy));
}

function findingBox({kind, about, problem, step, prompt, details}, shownOn) {
  const others = about.filter(note => note !== shownOn);
  return make("div", {class: "finding"}, shownOn && make("p", {}, make("b", {}, HEADINGS[kind])),
    others.map(note => make("p", {}, shownOn && "The other note: ", linkTo(note), marks([rootMark(note), note.archived && "archived"]))),
    make("p", kind === "changed" ? {class: "stale"} : {}, problem), details(),
    make("p", {}, `${step} To get help, paste this into a chat${review.repo ? " in " + review.repo : ""}:`), copyable(prompt));
}

function reviewArticle() {
  const sections = Object.entries(HEADINGS).flatMap(([kind, heading]) => {
    const ofKind = findings.filter(finding => finding.kind === kind);
    return ofKind.length ? [make("h3", {}, `${heading}: ${ofKind.length}`), ...ofKind.map(finding => findingBox(finding))] : [];
  });
  const scope = review.repo ? `notes of ${review.repo} and the global ones` : "global notes";
  const advice = findings.length ? "/curate in a chat goes through all of them. Run “agent-memory view” again afterwards." : "Nothing needs a look.";
  return make("article", {}, make("h2", {}, "To review"), make("p", {}, `This covers the ${scope}. ${advice}`), sections,
    review.pairsLeftOut > 0 && make("small", {}, `${review.pairsLeftOut} more pairs of similar notes did not fit on this page.`));
}

// ---- A note

const MARKS = {stale: "not confirmed lately", rewritten: "history rewritten", elsewhere: "Not checked here"};

function marks(texts) {
  return make("span", {}, texts.filter(Boolean).flatMap(text => [" ", make("span", {class: "mark"}, text)]));
}

function facts(note) {
  const type = make("b", {}, note.type);
  type.style.color = `var(--${note.type})`;
  const parts = [note.scope === "global" ? "everywhere" : note.repos.join(", "), note.updated?.slice(0, 10),
    note.confidence === "inferred" && "inferred"];
  const needsReview = note.findings.some(({kind}) => kind !== "changed");
  return make("small", {}, type, " · " + parts.filter(Boolean).join(" · "),
    marks([rootMark(note), note.archived && "archived", MARKS[note.check], needsReview && "to review"]),
    note.check === "changed" && [" ", make("span", {class: "stale"}, "code changed")]);
}

function banners(note) {
  const banner = (...content) => make("p", {class: "banner"}, ...content), made = [];
  if (note.successor) {
    made.push(banner(make("b", {}, note.merged ? "Merged into " : "Superseded by "), linkToId(note.successor, note.root),
      ". This note is archived."));
  } else if (note.archived) {
    made.push(banner(make("b", {}, "Archived. "), "It was put away, or has gone unused for a long time."));
  }
  if (note.stale && !note.outOfDate) made.push(banner(note.stale));
  if (note.check === "elsewhere") {
    made.push(banner(make("b", {}, "Not checked here. "), `To check it, make this page inside ${note.repos.join(" or ")}.`));
  }
  if (note.root === "org") made.push(banner("This is the organisation's note. Only whoever keeps its folder can change it."));
  return made;
}

function triggers(note) {
  const line = (label, patterns) => patterns?.length > 0 &&
    make("p", {class: "trigger"}, label, patterns.flatMap((pattern, at) => [at > 0 && ", ", make("code", {}, pattern)]));
  const stops = note.archived || note.check === "changed" ? "If it were active and up to date, it would stop these commands: "
    : "Stops these commands once in a chat: ";
  return [line(stops, note.commands), line("Applies to these files: ", note.paths)];
}

function diffs(note) {
  const kind = line => ({"+": "added", "-": "removed"})[line[0]] || "";
  const shown = note.diffs.flatMap(({cited, diff}) => [make("small", {}, cited), diff
    ? make("pre", {class: "diff"}, diff.split("\n").map(line => make("span", {class: kind(line)}, line + "\n")))
    : make("p", {}, "No commit holds these lines as they were cited, so there is nothing to compare.")]);
  return shown.length ? [make("h3", {}, "What changed in the code"), ...shown] : [];
}

function linked(note) {
  if (!note.links.length) return [];
  const {paddingLeft, paddingRight} = getComputedStyle(get("note"));
  const width = Math.min(get("note").clientWidth - parseFloat(paddingLeft) - parseFloat(paddingRight), 860);
  return [make("h3", {}, "Linked notes"), graph(note, Math.max(width, 200)),
    note.links.length > DRAWN && make("small", {}, `The picture shows ${DRAWN} of these ${note.links.length} links.`),
    make("ul", {class: "links"}, note.links.map(link => make("li", {}, link.words + " ", linkTo(link.note))))];
}

function article(note) {
  return make("article", {}, facts(note), make("h2", {}, note.title), banners(note),
    note.findings.map(finding => findingBox(finding, note)), make("div", {class: "body"}, blocks(note.body.split("\n"))), triggers(note),
    make("small", {}, [note.path, ...note.tags.map(tag => "#" + tag)].join(" · ")), diffs(note), linked(note));
}

// ---- The page's state is its address, as in #queue-over-cron?search=queue&type=decision

const CONTROLS = ["search", "repo", "type", "root", "stale", "archived"].map(get), ROWS = 60;
const valueOf = control => control.type === "checkbox" ? (control.checked ? "1" : "") : control.value;
let place = "", listed = [];

const filters = () => new URLSearchParams(CONTROLS.filter(valueOf).map(control => [control.id, valueOf(control)])).toString();

function saveAddress(isReading) {  // opening a note to read it is a step that Back undoes
  const address = "#" + encodeURIComponent(place) + (filters() && "?" + filters());
  const isNewStep = isReading && (address !== location.hash || !history.state?.isReading);
  history[isNewStep ? "pushState" : "replaceState"]({isReading}, "", address);
  document.body.classList.toggle("reading", isReading);
}

function loadAddress(event) {
  const [name, ...query] = location.hash.slice(1).split("?"), values = new URLSearchParams(query.join("?")), before = filters();
  place = new URLSearchParams("place=" + name).get("place");
  for (const control of CONTROLS) {
    control[control.type === "checkbox" ? "checked" : "value"] = values.get(control.id) || "";
    if (control.selectedIndex < 0) control.value = "";
  }
  if (!event || filters() !== before) filter();  // else the list stays where it was
  show();
  const isReading = event?.state?.isReading ?? Boolean(place);
  document.body.classList.toggle("reading", isReading);
  if (isReading) get("note").focus({preventScroll: true, focusVisible: false});
}

// ---- The list

function passes(note) {  // but for the two boxes, whose effect the hints count
  const [repo, type, root] = ["repo", "type", "root"].map(id => get(id).value);
  return (!repo || note.scope === "global" || note.repos.includes(repo)) && (!type || note.type === type)
    && (!root || note.root === root);
}

function clearFilters() {
  for (const id of ["repo", "type", "root"]) get(id).value = "";
  get("stale").checked = false;
  get("search").focus();
  onInput({target: get("search")});
}

function hintsFor(found, matching, wanted) {
  const archived = wanted.length - listed.length, hints = [];
  const hidden = found.filter(note => get("archived").checked || !note.archived).length;
  if (hidden && !listed.length && (get("search").value.trim() || !get("stale").checked)) {
    hints.push(make("p", {}, `The filters hide ${plural(hidden, "matching note")}. `, button("Clear them", {}, clearFilters)));
  }
  const unchecked = matching.filter(note => note.check === "elsewhere" && !note.archived).length;
  if (archived && get("search").value.trim()) {
    const tick = () => (get("archived").click(), get("search").focus());
    hints.push(make("p", {}, `${plural(archived, "archived note")} ${archived === 1 ? "matches" : "match"}. `, button("Show", {}, tick)));
  }
  if (unchecked && get("stale").checked) {
    hints.push(make("p", {}, make("b", {}, "Not checked here: "),
      `${plural(unchecked, "note")} of other repositories, which may be out of date too.`));
  }
  return hints;
}

function addRows(count) {
  for (const note of listed.slice(get("list").childElementCount, count)) {
    note.row = make("a", {href: "#" + note.place, tabindex: -1}, note.title, facts(note));
    get("list").append(note.row);
  }
  get("more").hidden = get("list").childElementCount >= listed.length;
}

function filter() {
  const found = ranked(get("search").value), matching = found.filter(passes), onlyStale = get("stale").checked;
  const changedFirst = (one, other) => (other.check === "changed") - (one.check === "changed");
  const wanted = onlyStale ? matching.filter(note => note.outOfDate).sort(changedFirst) : matching;
  listed = get("archived").checked || onlyStale ? wanted : wanted.filter(note => !note.archived);
  get("count").textContent = `${listed.length} of ${plural(notes.length, "note")}`;
  get("hints").replaceChildren(...hintsFor(found, matching, wanted));
  get("list").replaceChildren();
  addRows(ROWS);
  get("results").scrollTop = 0;
}

const openNote = () => place ? byPlace.get(place) : listed[0];

function markRow(note) {  // one row is a tab stop, so that one Tab leads on to the note
  const at = listed.indexOf(note);
  addRows(at + 1);
  for (const row of get("list").querySelectorAll("[tabindex='0']")) {
    row.tabIndex = -1;
    row.removeAttribute("aria-current");
  }
  listed[Math.max(at, 0)]?.row.setAttribute("tabindex", 0);
  if (at < 0) return;
  note.row.setAttribute("aria-current", "true");
  const row = note.row.getBoundingClientRect(), frame = get("results").getBoundingClientRect();
  get("results").scrollTop += Math.min(row.top - frame.top, 0) + Math.max(row.bottom - frame.bottom, 0);
}

function show() {
  const note = openNote();
  const nothing = get("hints").querySelector("button") ? "The notes that match are hidden; see the list." : "No note matches.";
  let content = make("p", {class: "banner"}, notes.length ? nothing : "This store has no notes yet.");
  if (note) content = article(note);
  else if (place === REVIEW) content = reviewArticle();
  else if (place) content = make("p", {class: "banner"}, `There is no note “${place}” on this page. It may be newer, or erased.`);
  get("note").replaceChildren(button("← Back to the list", {id: "back"}, backToList), content);
  get("note").scrollTop = 0;
  document.title = [note?.title || (place === REVIEW && "To review"), "agent-memory"].filter(Boolean).join(" – ");
  markRow(note);
}

// ---- Mouse and keys

function backToList() {
  saveAddress(false);
  (get("list").querySelector("[aria-current]") || get("search")).focus();
}

function open(next, isReading) {
  place = next;
  saveAddress(isReading);
  show();
}

function read(next) {
  open(next, true);
  get("note").focus({preventScroll: true});
}

function onClick(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const next = link.getAttribute("href").slice(1), isMouseInList = event.detail > 0 && link.closest("nav");
  const isListBeside = !get("back").offsetParent;
  if (isMouseInList && isListBeside) open(next, true);  // the focus stays in the list, for the arrow keys
  else read(next);
}

function onKey(event) {
  const isSearching = event.target === get("search"), step = {ArrowDown: 1, ArrowUp: -1}[event.key];
  const isChoosing = isSearching || event.target === document.body || get("list").contains(event.target);
  const page = {PageDown: 1, PageUp: -1}[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (page && isChoosing && !get("back").offsetParent) {
    get("note").scrollBy(0, page * 0.9 * get("note").clientHeight);
  } else if (step && isChoosing && listed.length) {
    const note = listed[Math.min(Math.max(listed.indexOf(openNote()) + step, 0), listed.length - 1)];
    open(note.place, false);
    if (!isSearching) note.row.focus();
  } else if (event.key === "Enter" && isChoosing && !event.target.href && openNote()) {
    read(openNote().place);
  } else if (event.key === "Escape" && !isSearching) {
    backToList();
  } else if (event.key === "/" && !isSearching) {
    backToList();
    get("search").focus();
    get("search").select();
  } else {
    return;
  }
  event.preventDefault();
}

function onInput(event) {
  filter();
  const staysOpen = event.target !== get("search") && listed.includes(byPlace.get(place));
  open(staysOpen ? place : "", false);
}

for (const [id, values] of [["repo", notes.flatMap(note => note.repos).sort()], ["type", notes.map(note => note.type)]]) {
  for (const value of new Set(values)) get(id).append(make("option", {value}, value));
}
for (const [value, label] of Object.entries(ROOTS)) {
  if (notes.some(note => note.root === value)) get("root").append(make("option", {value}, label));
}
get("root").hidden = notes.every(note => note.root === "personal");
Object.assign(get("review"), {href: "#" + REVIEW, textContent: `To review: ${findings.length + review.pairsLeftOut}`});
get("more").addEventListener("click", () => addRows(get("list").childElementCount + 5 * ROWS));
new IntersectionObserver(([more]) => more.isIntersecting && more.target.click()).observe(get("more"));
document.querySelector("header").addEventListener("input", onInput);
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("popstate", loadAddress);
addEventListener("resize", () => {
  if (document.querySelector("svg")) document.querySelector("svg").replaceWith(linked(openNote())[1]);
});
history.scrollRestoration = "manual";
loadAddress();
if (!place) get("search").focus();
setTimeout(indexInBackground);
