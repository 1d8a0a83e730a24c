// One question and its answer on the page.

import { copyOnClick, instantiate, onSubmit, setText, submitOnEnter } from "./dom.js";
import { earlierTurns, isSent } from "./history.js";
import { removableThumbnails, thumbnail } from "./images.js";
import { showMarkdown } from "./markdown.js";

/** `actions` has `ask(index, question)`, `forget()`, `recall()` and `startOver()`. */
export function turnView(chat, index, actions) {
  const turn = chat.turns[index];
  const view = instantiate("turn-template");
  view.question.textContent = turn.question.text;
  view.images.append(...turn.question.images.map(thumbnail));
  copyOnClick(view.copyQuestion, () => turn.question.text);
  copyOnClick(view.copy, () => turn.answer.text);
  view.edit.addEventListener("click", () => edit(view, turn, (asked) => actions.ask(index, asked)));
  view.again.addEventListener("click", () => actions.ask(index, turn.question));
  for (const name of ["forget", "recall", "startOver"]) {
    view[name].addEventListener("click", actions[name]);
  }

  /** `isBusy` says that the chat's last answer is under way. */
  function update(isBusy) {
    const { speaker, text, reasoning, note, error, isFull } = turn.answer;
    const isLast = index === chat.turns.length - 1;
    const isWriting = isBusy && isLast;
    view.answer.ariaBusy = isWriting;
    setText(view.speaker, speaker);
    view.thinking.hidden = !reasoning;
    setText(view.reasoning, reasoning);
    showMarkdown(view.content, text);
    setText(view.error, error);
    setText(view.note, isWriting ? "" : note);
    setText(view.again, error ? "Retry" : "Regenerate");
    view.answerActions.hidden = isWriting;
    view.copy.hidden = !text;
    view.again.disabled = view.edit.disabled = view.recall.disabled = isBusy;

    view.unsent.hidden = isLast || isSent(chat, index);
    view.recall.hidden = index !== chat.forgotten - 1;
    view.full.hidden = !(isFull && isLast);
    if (view.full.hidden) return;
    view.forget.hidden = view.startOver.hidden = earlierTurns(chat).length === 0;
    setText(view.advice, advice(!view.forget.hidden, Boolean(error)));
  }
  return { root: view.root, update };
}

function advice(hasHistory, wasRefused) {
  if (hasHistory) return "This chat has filled the model's context, which is all that it can read at once.";
  return wasRefused
    ? "This does not fit the model's context. Shorten the message or the system prompt, or lower Max tokens."
    : "The answer stops here, because it has filled the model's context.";
}

function edit(view, turn, onSend) {
  const editor = instantiate("editor-template");
  let images;
  function showImages(urls) {
    images = urls;
    editor.images.replaceChildren(...removableThumbnails(urls, showImages));
  }
  showImages(turn.question.images);
  editor.text.value = turn.question.text;
  submitOnEnter(editor.text);
  onSubmit(editor.root, () => {
    if (editor.text.value.trim() || images.length) onSend({ text: editor.text.value, images });
  });
  editor.cancel.addEventListener("click", () => {
    editor.root.replaceWith(view.asked);
    view.edit.focus();
  });
  view.asked.replaceWith(editor.root);
  editor.text.focus();
}
