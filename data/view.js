const get = id => document.getElementById(id), notes = JSON.parse(get("notes").textContent);
const byId = new Map(), SVG = "http://www.w3.org/2000/svg", DRAWN = 12;
const fold = text => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const cut = (text, length) => [...text].length > length ? [...text].slice(0, length - 1).join("") + "…" : text;
function make(tag, attributes, ...children) {
  const node = tag.startsWith("svg:") ? document.createElementNS(SVG, tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}
function facts(note) {
  const type = make("b", {}, note.type), parts = [note.scope === "global" ? "everywhere" : note.repos.join(", "),
    note.root === "team" && (note.asLastSeen ? "team, as last seen" : "team"),
    note.updated && note.updated.slice(0, 10), note.confidence === "inferred" && "inferred",
    note.archived && "archived"];
  type.style.color = `var(--${note.type})`;
  return make("small", {}, type, " · " + parts.filter(Boolean).join(" · "),
    " ", note.stale && make("span", {class: "stale"}, "may be out of date"));
}
function markdown(text) {  // only code and bold: the rest reads well as it is
  return text.split(/(^```.*\n[^]*?^```$|`[^`\n]+`|\*\*[^*\n]+\*\*)/m).map((part, at) => at % 2 === 0 ? part
    : part.startsWith("```") ? make("code", {class: "block"}, part.slice(part.indexOf("\n") + 1, -3))
    : part[0] === "`" ? make("code", {}, part.slice(1, -1)) : make("b", {}, part.slice(2, -2)));
}
function graph(note) {
  const around = note.links.slice(0, DRAWN), height = around.length > 2 ? 410 : 110, middle = height / 2;
  const picture = make("svg:svg", {viewBox: `0 0 860 ${height}`, role: "img", "aria-label": "Linked notes"});
  const dot = (shown, x, y, r) => make("svg:a", {href: "#" + shown.place}, make("svg:title", {}, shown.title),
    make("svg:circle", {cx: x, cy: y, r, fill: `var(--${shown.type})`, opacity: shown.archived ? .4 : 1,
      stroke: shown.stale ? "var(--warn)" : "none", "stroke-width": 5}),
    make("svg:text", {x, y: y < middle - 1 ? y - r - 8 : y + r + 16}, cut(shown.title, 28)));
  around.forEach((link, at) => {
    const angle = 2 * Math.PI * at / around.length, x = 430 + 320 * Math.cos(angle), y = middle + 165 * Math.sin(angle);
    picture.prepend(make("svg:line", {x1: 430, y1: middle, x2: x, y2: y}));
    const label = {x: 430 + (x - 430) * .58, y: middle + (y - middle) * .58, class: "relation"};
    picture.append(make("svg:text", label, link.words), dot(link.note, x, y, 9));
  });
  picture.append(dot(note, 430, middle, 14));
  return picture;
}
function show() {
  const note = byId.get(location.hash.slice(1)) || notes.find(each => each.row.isConnected);
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  if (!note) return get("note").replaceChildren(notes.length ? "No note matches." : "This store has no notes yet.");
  note.row.setAttribute("aria-current", "true");
  const links = note.links.map(link =>
    make("li", {}, link.words + " ", make("a", {href: "#" + link.note.place}, link.note.title)));
  get("note").replaceChildren(make("article", {}, facts(note), make("h2", {}, note.title),
    note.stale && make("p", {class: "stale"}, note.stale), make("pre", {}, ...markdown(note.body)),
    make("small", {}, [note.path, ...note.tags.map(tag => "#" + tag)].join(" · ")),
    ...(links.length ? [make("h3", {}, "Linked notes"), graph(note), make("ul", {}, ...links)] : []),
    links.length > DRAWN && make("small", {}, `The picture shows ${DRAWN} of these ${links.length} links.`)));
  get("note").scrollTop = 0;
}
function filter() {
  const words = fold(get("search").value).split(/\s+/), repo = get("repo").value, type = get("type").value;
  const shown = notes.filter(note => (!repo || note.scope === "global" || note.repos.includes(repo))
    && (!type || note.type === type) && (note.stale || !get("stale").checked)
    && (!note.archived || get("archived").checked) && words.every(word => note.text.includes(word)));
  const rows = document.createDocumentFragment();
  for (const note of shown) rows.append(note.row);
  get("list").replaceChildren(rows);
  get("count").textContent = `${shown.length} of ${notes.length} notes`;
  show();
}
const BACKWARD = {"depends-on": "needed by", "applies-to": "governed by", supersedes: "superseded by",
  contradicts: "contradicted by", "evidence-for": "supported by"};
const precedence = note => note.asLastSeen ? 2 : Number(note.root !== "team");
for (const note of [...notes].sort((one, other) => precedence(one) - precedence(other))) {
  note.place = note.id;
  while (byId.has(note.place)) note.place += "~";  // a team note and a personal one may have one id
  byId.set(note.place, note);
  note.links = [];
  note.text = fold([note.id, note.title, note.body, ...note.tags, ...note.aliases].join(" "));
  note.row = make("a", {href: "#" + note.place}, note.title, facts(note));
}
for (const note of notes) for (const {rel, dst} of note.edges.filter(edge => byId.has(edge.dst))) {
  note.links.push({note: byId.get(dst), words: rel.replace("-", " ")});
  byId.get(dst).links.push({note, words: BACKWARD[rel]});
}
for (const [id, values] of [["repo", notes.flatMap(note => note.repos).sort()], ["type", notes.map(note => note.type)]])
  for (const value of new Set(values)) get(id).append(make("option", {value}, value));
document.querySelector("header").addEventListener("input", filter);
addEventListener("hashchange", show);
filter();
