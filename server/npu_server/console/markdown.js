// A model's text as formatted elements. It is the only way by which markup enters the page.
//
// Raw HTML is shown as text, and an image as a link, so nothing is fetched. Whatever marked makes
// then passes DOMPurify's list, and the page's policy forbids inline scripts besides.

import { copyOnClick, instantiate } from "./dom.js";
import { Marked } from "./vendor/marked.js";
import DOMPurify from "./vendor/purify.js";

const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start", "title"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

const marked = new Marked({
  breaks: true,
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image(token) {
      return this.link(token);
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const shownHtml = new WeakMap(); // From a block's element to the HTML that it was made from.

/** Blocks that are unchanged stay, so a selection or a click survives the next token. */
export function showMarkdown(element, text) {
  let blocks;
  try {
    blocks = marked.lexer(text).map((token) => marked.parser([token]).trim()).filter(Boolean);
  } catch {
    // Quotes or lists that are nested thousands deep overflow the stack.
    return element.replaceChildren(Object.assign(document.createElement("pre"), { textContent: text }));
  }
  const old = [...element.children];
  blocks.forEach((html, index) => {
    if (!old[index]) element.append(block(html));
    else if (shownHtml.get(old[index]) !== html) old[index].replaceWith(block(html));
  });
  for (const each of old.slice(blocks.length)) each.remove();
}

function block(html) {
  const element = Object.assign(document.createElement("div"), { dir: "auto" });
  element.append(DOMPurify.sanitize(html, ALLOWED));
  for (const link of element.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  }
  for (const code of element.querySelectorAll("pre > code")) {
    const view = instantiate("code-template");
    view.language.textContent = code.className.replace(/^language-/, "");
    view.code.textContent = code.textContent.replace(/\n$/, "");
    copyOnClick(view.copy, () => view.code.textContent);
    code.parentElement.replaceWith(view.root);
  }
  shownHtml.set(element, html);
  return element;
}
