// Images as data: URLs, from the files that a user picks, pastes or drops.

const SENT_AS_THEY_ARE = ["image/jpeg", "image/png", "image/webp"];
// Every turn sends all of a chat's images again, within the server's limit on a body.
const MOST_BYTES = 2 ** 20;
const LONGEST_SIDE = 2048;

/** Throws an Error that names the file, if it holds no image. */
export async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    const fault = file.size ? "is not an image that this browser can read" : "is empty";
    throw new Error(`${file.name} ${fault}.`);
  });
  try {
    const isFit = file.size <= MOST_BYTES && SENT_AS_THEY_ARE.includes(file.type);
    return isFit ? await dataUrl(file) : asJpeg(bitmap);
  } finally {
    bitmap.close();
  }
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

function asJpeg(bitmap) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pen = Object.assign(canvas.getContext("2d"), {
    fillStyle: "white", // Behind what is transparent.
    imageSmoothingQuality: "high",
  });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}

export const thumbnail = (url) => Object.assign(new Image(), { src: url, alt: "Attached image" });

/** Thumbnails that each give `onChange` the list without them, when clicked. */
export function removableThumbnails(urls, onChange) {
  return urls.map((url, index) => {
    const button = Object.assign(document.createElement("button"), { type: "button" });
    button.ariaLabel = button.title = "Remove image";
    button.append(thumbnail(url));
    button.addEventListener("click", () => onChange(urls.toSpliced(index, 1)));
    return button;
  });
}
