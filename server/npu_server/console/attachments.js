// The images that wait to go with the next message, as data: URLs.

import { byId } from "./dom.js";

const picker = byId("attach");
const tray = byId("attachments");

let urls = [];

/** `onRemove` makes it a button. */
export function thumbnail(url, onRemove) {
  const image = Object.assign(new Image(), { src: url, alt: "Attached image" });
  if (!onRemove) return image;
  const button = Object.assign(document.createElement("button"), { type: "button" });
  button.ariaLabel = button.title = "Remove image";
  button.append(image);
  button.addEventListener("click", onRemove);
  return button;
}

export function setAttachments(next) {
  const previous = urls;
  urls = next;
  const without = (index) => () => setAttachments(urls.filter((_, other) => other !== index));
  tray.replaceChildren(...urls.map((url, index) => thumbnail(url, without(index))));
  return previous;
}

export function offerAttachments(offered) {
  byId("attach-label").hidden = !offered;
  if (!offered && urls.length) setAttachments([]);
}

function attach(files) {
  for (const file of files) {
    const reader = new FileReader();
    reader.addEventListener("load", () => setAttachments([...urls, reader.result]));
    reader.readAsDataURL(file);
  }
}

picker.addEventListener("change", () => {
  attach([...picker.files]);
  picker.value = "";
});
