// The message that is being written, and its images. Each chat has its own.

import { current, draftOf, save, setDraft } from "./chats.js";
import { announce, byId, setText, submitOnEnter } from "./dom.js";
import { readImage, removableThumbnails } from "./images.js";
import { chosenModel, onModelChanged } from "./options.js";

const pane = byId("chat");
const message = byId("message");
const picker = byId("attach");
const refusal = byId("attach-error");

export function showDraft() {
  message.value = draftOf(current);
  refusal.textContent = "";
  showImages();
}

/** Empties the draft into a question, or gives null. Images wait for a model that can see them. */
export function takeQuestion() {
  const text = message.value.trim() ? message.value : "";
  const images = chosenModel().seesImages ? current.draftImages.splice(0) : [];
  if (!text && !images.length) return null;
  setDraft(current, "");
  showDraft();
  return { text, images };
}

function showImages() {
  const thumbnails = removableThumbnails(current.draftImages, (urls) => setImages(current, urls));
  byId("attachments").replaceChildren(...thumbnails);
  showImageNote();
}

function showImageNote() {
  const { name, seesImages } = chosenModel();
  const isBlind = name && !seesImages && current.draftImages.length > 0;
  const note = `${name} cannot see images. They will stay here until you choose a model that can.`;
  setText(byId("attach-note"), isBlind ? note : "");
}

function setImages(chat, urls) {
  chat.draftImages = urls;
  save(chat);
  showImages();
}

async function attach(files) {
  const chat = current; // Another may be open by the time that they are read.
  const refusals = [];
  for (const file of files) {
    await readImage(file).then(
      (url) => setImages(chat, [...chat.draftImages, url]),
      (failure) => refusals.push(failure.message),
    );
  }
  announce(refusal, refusals.join(" "));
}

submitOnEnter(message);
onModelChanged(showImageNote);
message.addEventListener("input", () => setDraft(current, message.value));

picker.addEventListener("change", () => {
  attach([...picker.files]);
  picker.value = "";
});

message.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Office programs copy a picture of the text along with it.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});

pane.addEventListener("drop", (event) => attach([...event.dataTransfer.files]));
