// <run-output>: an attempt's output, the tail first, followed while it grows.

const POLL_MS = 500;
const MOST_CHUNKS = 4; // while following; then it begins again at the tail
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

async function get(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const bytesOf = (output) => Uint8Array.from(atob(output.data), (each) => each.charCodeAt(0));
const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });

class RunOutput extends HTMLElement {
  connectedCallback() {
    if (this.asked) return;
    this.asked = { run: this.getAttribute("run"), attempt: this.getAttribute("attempt") };
    this.chunk = Number(this.getAttribute("chunk"));
    this.screen = this.querySelector(".screen");
    [this.earlier, this.all, this.found, this.note] = this.screen.children;
    this.earlier.onclick = () => this.readEarlier().catch((error) => this.say(error.message));
    const input = this.querySelector("input");
    input.oninput = () => input.value || this.find("");
    input.form.onsubmit = (event) => {
      event.preventDefault();
      this.find(input.value).catch((error) => this.say(error.message));
    };
    this.follow();
  }

  connectedMoveCallback() {}

  get isAtEnd() {
    return this.screen.scrollHeight - this.screen.scrollTop - this.screen.clientHeight < 40;
  }

  say(text) {
    this.note.textContent = text;
  }

  async follow() {
    while (this.isConnected) {
      try {
        const isFull = this.offset - this.followedFrom > MOST_CHUNKS * this.chunk;
        // Someone who has scrolled up is reading, so nothing is taken from under them.
        if (!document.hidden && this.found.hidden && !(isFull && !this.isAtEnd)) {
          const output = await this.readOn(isFull || this.offset === undefined);
          if (output.more) continue;
          if (output.ended) return this.say(output.offset ? "" : "It wrote no output.");
          this.say("Following…");
        }
      } catch (error) {
        this.say(error.message);
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  async readOn(fromTail) {
    const output = await get("/api/output", { ...this.asked, ...(fromTail ? { tail: true } : { offset: this.offset }) });
    const wasAtEnd = this.isAtEnd;
    if (fromTail) {
      this.followedFrom = output.start;
      this.restart(output.start, []);
    }
    this.offset = output.offset;
    if (output.data) this.append(bytesOf(output));
    if (wasAtEnd) this.screen.scrollTop = this.screen.scrollHeight;
    return output;
  }

  async readEarlier() {
    const start = this.start;
    const output = await get("/api/output", { ...this.asked, offset: start - this.chunk });
    if (start !== this.start) return;
    const fromEnd = this.screen.scrollHeight - this.screen.scrollTop;
    this.restart(output.start, [bytesOf(output), ...this.pieces]); // a character may span two reads
    this.screen.scrollTop = this.screen.scrollHeight - fromEnd;
  }

  restart(start, pieces) {
    Object.assign(this, { start, pieces: [], decoder: new TextDecoder() });
    this.earlier.hidden = !start;
    this.all.replaceChildren();
    for (const piece of pieces) this.append(piece);
  }

  append(bytes) {
    this.pieces.push(bytes);
    this.all.append(this.decoder.decode(bytes, { stream: true }).replace(ESCAPES, ""));
  }

  async find(text) {
    this.sought = text;
    this.all.hidden = Boolean(text);
    this.found.hidden = !text;
    this.earlier.hidden = Boolean(text) || !this.start;
    this.found.replaceChildren();
    this.say(text && "Searching…");
    if (!text) return void (this.screen.scrollTop = this.screen.scrollHeight);
    const { lines, whole } = await get("/output", { ...this.asked, find: text });
    if (text !== this.sought) return;
    for (const [number, raw] of lines) {
      const line = raw.replace(ESCAPES, "");
      const at = Math.max(0, line.toLowerCase().indexOf(text.toLowerCase()));
      const match = element("mark", line.slice(at, at + text.length));
      this.found.append(element("i", number), line.slice(0, at), match, line.slice(at + text.length), "\n");
    }
    const count = lines.length === 1 ? "1 line matches" : `${lines.length} lines match`;
    this.say(whole ? `${count}.` : `${count} so far. Download the output to search the rest.`);
  }
}

customElements.define("run-output", RunOutput);
