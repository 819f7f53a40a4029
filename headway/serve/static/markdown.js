// Shows a model's Markdown. The server renders it, with no raw HTML and no pictures. Until then it is plain text.
import { post } from "./api.js";
import { el, fill } from "./dom.js";

const MAX_CHARS = 100_000; // The server's limits for one request.
const MAX_TEXTS = 200;

const waiting = new Set(); // The elements whose HTML is out of date.
let isRendering = false;

/** While a text streams, only its finished paragraphs are rendered, so that each costs one request. */
export function showMarkdown(element, text, isStreaming) {
  const end = isStreaming ? Math.max(text.lastIndexOf("\n\n"), 0) : text.length;
  if (!element.markdown) {
    element.markdown = { rendered: "", html: el("div"), rest: el("p.plain") };
    fill(element, element.markdown.html, element.markdown.rest);
  }
  Object.assign(element.markdown, { text, wanted: end <= MAX_CHARS ? text.slice(0, end) : "" });
  showTheRest(element.markdown);
  if (element.markdown.wanted !== element.markdown.rendered) {
    waiting.add(element);
    queueMicrotask(renderWaiting);
  }
}

function showTheRest(markdown) {
  if (!markdown.text.startsWith(markdown.rendered)) {
    markdown.rendered = "";
    fill(markdown.html);
  }
  const rest = markdown.text.slice(markdown.rendered.length).trimStart();
  if (markdown.rest.textContent !== rest) markdown.rest.textContent = rest;
}

async function renderWaiting() {
  if (isRendering) return;
  isRendering = true;
  while (waiting.size) {
    const batch = nextBatch();
    if (!batch.length) continue;
    // If this fails, the plain text stays until the next change.
    const rendered = await post("api/markdown", { texts: batch.map(({ source }) => source) }).catch(() => []);
    rendered.forEach((html, place) => {
      const { markdown, source } = batch[place];
      markdown.html.innerHTML = html;
      for (const link of markdown.html.querySelectorAll("a"))
        Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
      markdown.rendered = source;
      showTheRest(markdown);
    });
  }
  isRendering = false;
}

function nextBatch() {
  const batch = [];
  let chars = 0;
  for (const element of waiting) {
    const source = element.markdown.wanted;
    chars += source.length;
    if (chars > MAX_CHARS || batch.length === MAX_TEXTS) break;
    waiting.delete(element);
    if (source !== element.markdown.rendered) batch.push({ markdown: element.markdown, source });
  }
  return batch;
}
