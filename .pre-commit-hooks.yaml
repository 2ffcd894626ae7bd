- id: agent-memory-verify
  name: team notes match the code
  description: Fails if code that a team note cites has changed, or a team note is unreadable or holds a credential.
  entry: agent-memory verify --strict --team
  language: python
  pass_filenames: false
  always_run: true
