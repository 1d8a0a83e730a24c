// Dictation: what is said goes to the end of the message, as if it were typed there.

import { announce, byId } from "./dom.js";
import { listen, toggleListening } from "./listening.js";
import { speechSettings } from "./transcription.js";

const message = byId("message");
const error = byId("dictation-error");

function type(turn, added) {
  const needsSpace = added === turn.text && /\S$/.test(message.value);
  message.value += needsSpace ? ` ${added}` : message.value ? added : added.trimStart();
  message.scrollTop = message.scrollHeight;
  message.dispatchEvent(new Event("input"));
}

toggleListening(byId("dictate"), async (signal) => {
  error.textContent = "";
  await listen(speechSettings(), type, signal).catch(({ message }) => announce(error, message));
});
