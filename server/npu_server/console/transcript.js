// A transcript on the page: its segments, tied to the player, and the ways to take it away.

import { announce, byId, copyOnClick, download, instantiate } from "./dom.js";
import { clock } from "./format.js";
import { FORMATS, plainText } from "./subtitles.js";

const recording = byId("recording");
const player = byId("player");
const note = byId("player-note");
const list = byId("segments");

export let shown = null; // Its `name` and `size` are its recording's.

export function showTranscript(transcript) {
  shown = transcript;
  byId("transcript").hidden = !shown;
  list.replaceChildren();
  if (shown) updateTranscript();
}

/** Adds the segments that are new. */
export function updateTranscript() {
  byId("transcript-name").textContent = shown.name;
  byId("transcript-note").textContent = shown.note;
  byId("transcript-actions").hidden = shown.segments.length === 0;
  for (const { start, end, text } of shown.segments.slice(list.childElementCount)) {
    const view = instantiate("segment-template");
    view.times.textContent = `${clock(start)} – ${clock(end)}`;
    view.text.textContent = text.trim();
    view.seek.addEventListener("click", () => playFrom(start));
    list.append(view.root);
  }
}

function isInPlayer() {
  const [file] = recording.files;
  return file?.name === shown?.name && file?.size === shown?.size;
}

async function playFrom(seconds) {
  if (shown.isLive) return announce(note, "The microphone's sound was not kept.");
  if (!isInPlayer()) return announce(note, `To hear it, choose ${shown.name} again.`);
  note.textContent = "";
  player.currentTime = seconds;
  await player.play().catch(({ name }) => {
    // The server decodes formats that browsers cannot. An AbortError only means a pause.
    if (name !== "AbortError") announce(note, `This browser cannot play ${shown.name}.`);
  });
}

export function loadPlayer() {
  const [file] = recording.files;
  note.textContent = "";
  player.pause();
  URL.revokeObjectURL(player.src);
  player.hidden = !file;
  if (file) player.src = URL.createObjectURL(file);
}

player.addEventListener("timeupdate", () => {
  const now = player.currentTime + 0.001; // A seek can land just short of its target.
  const isPlaying = isInPlayer();
  list.querySelectorAll("button").forEach((button, index) => {
    const { start, end } = shown.segments[index];
    button.ariaCurrent = isPlaying && start <= now && now < end;
  });
});

copyOnClick(byId("copy-transcript"), () => plainText(shown.segments));

for (const [suffix, write] of Object.entries(FORMATS)) {
  byId(`save-${suffix}`).addEventListener("click", () => {
    download(`${shown.name.replace(/\.[^.]*$/, "")}.${suffix}`, write(shown.segments));
  });
}
