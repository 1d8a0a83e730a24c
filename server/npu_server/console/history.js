// A chat as plain data, which is also how it is stored, and what of it the model is sent.
//
// A chat is a list of turns, each a question and its answer. The first `forgotten` turns are kept
// on screen, and no longer sent.

const TITLE_LENGTH = 80;

export function newChat(fields) {
  const id = `${Date.now()}-${Math.random()}`;
  return { system: "", turns: [], forgotten: 0, draftImages: [], ...fields, id, usedAt: Date.now() };
}

/** Its note is what a reload in mid-answer leaves. */
export const newAnswer = (speaker = "") => ({
  speaker,
  text: "",
  reasoning: "",
  note: "unfinished",
  error: "",
  isFull: false, // The context had no room for the question, or for the rest of the answer.
});

/** A new chat with the turns before `index`. */
export function forkOf(chat, index) {
  const turns = structuredClone(chat.turns.slice(0, index));
  const forgotten = Math.min(chat.forgotten, index);
  return newChat({ system: chat.system, turns, forgotten, isFork: true });
}

export function titleOf(chat, draftText) {
  const { text, images } = chat.turns[0]?.question ?? { text: draftText, images: chat.draftImages };
  const title = text.trim().slice(0, TITLE_LENGTH) || (images.length ? "Image" : "");
  return title && `${chat.turns.length ? "" : "Draft: "}${chat.isFork ? "Branch: " : ""}${title}`;
}

/** A question that was refused would be refused again, with every later one. */
export function isSent(chat, index) {
  const { error, text } = chat.turns[index].answer;
  return index >= chat.forgotten && !(error && !text);
}

export const sentTurns = (chat) => chat.turns.filter((_, index) => isSent(chat, index));

/** The turns before the last that could be forgotten to make room. */
export const earlierTurns = (chat) => sentTurns(chat).filter((turn) => turn !== chat.turns.at(-1));

export function forgetOlderHalf(chat) {
  const earlier = earlierTurns(chat);
  chat.forgotten = chat.turns.indexOf(earlier[Math.ceil(earlier.length / 2) - 1]) + 1;
}

export function messagesOf(chat, seesImages) {
  const messages = chat.system.trim() ? [{ role: "system", content: chat.system }] : [];
  for (const { question, answer } of sentTurns(chat)) {
    messages.push({ role: "user", content: contentOf(question, seesImages) });
    if (answer.text) messages.push({ role: "assistant", content: answer.text });
  }
  return messages;
}

function contentOf({ text, images }, seesImages) {
  if (!images.length || !seesImages) return text || "(An image.)";
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}
