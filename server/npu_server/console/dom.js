// What the panels share. Text enters the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

/** A copy of a template, as its `root` and each of its `data-part` elements. */
export function instantiate(id) {
  const root = byId(id).content.firstElementChild.cloneNode(true);
  const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
  return { root, ...Object.fromEntries(parts) };
}

/** Leaves equal text alone, so that a selection survives and screen readers do not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Leaves an equal list alone, since rebuilding it would close an open menu. */
export function setOptions(select, values, labelOfEmpty = "") {
  const { options, value: chosen } = select;
  if (options.length === values.length && values.every((v, i) => v === options[i].value)) return;
  select.replaceChildren(
    ...values.map((value) => new Option(value || labelOfEmpty, value, false, value === chosen)),
  );
}

/** Shows one button in place of another. Focus on a hidden button would be lost. */
export function swapButtons(leaving, arriving) {
  const hadFocus = document.activeElement === leaving;
  leaving.hidden = true;
  arriving.hidden = false;
  if (hadFocus) arriving.focus();
}

export const count = (number) => Math.round(number).toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const duration = (ms) => (ms < 1000 ? `${count(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
