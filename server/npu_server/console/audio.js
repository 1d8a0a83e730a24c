// The transcription panel: a recording, and its segments tied to a player.

import { transcribe } from "./api.js";
import { byId, duration, instantiate, setOptions, swapButtons } from "./dom.js";

const form = byId("audio-form");
const modelMenu = byId("speech-model");
const recording = byId("recording");
const player = byId("player");
const status = byId("audio-status");
const failure = byId("audio-error");
const start = byId("transcribe");
const cancel = byId("cancel");

let segments = [];
let uploading = null; // The AbortController of the upload under way.

export function offerSpeechModels(models) {
  byId("audio-absent").hidden = models.length > 0;
  form.hidden = start.disabled = models.length === 0;
  setOptions(modelMenu, models.map((model) => model.name));
}

/** As in 1:05.3. It rounds first, or 59.96 would read 0:60.0. */
function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function showSegments(timed) {
  segments = timed.map(({ start, end, text }) => {
    const view = instantiate("segment-template");
    view.times.textContent = `${clock(start)} – ${clock(end)}`;
    view.text.textContent = text.trim();
    view.seek.addEventListener("click", () => {
      player.currentTime = start;
      player.play().catch(() => {}); // The server decodes formats that some browsers cannot.
    });
    return { start, end, view };
  });
  byId("segments").replaceChildren(...segments.map(({ view }) => view.root));
}

function clearOutcome(note) {
  showSegments([]);
  failure.textContent = "";
  status.textContent = note;
}

async function upload() {
  const fields = {
    model: modelMenu.value,
    language: byId("language").value.trim(),
    file: recording.files[0],
  };
  clearOutcome("Transcribing…");
  uploading = new AbortController();
  swapButtons(start, cancel);
  const sentAt = performance.now();
  try {
    const transcript = await transcribe(fields, uploading.signal);
    const speed = `${clock(transcript.duration)} of audio in ${duration(performance.now() - sentAt)}`;
    const heard = transcript.segments.length ? transcript.language : "no speech found";
    showSegments(transcript.segments);
    status.textContent = `${heard} · ${speed}`;
  } catch (error) {
    status.textContent = "";
    if (!uploading.signal.aborted) failure.textContent = error.message;
  }
  uploading = null;
  swapButtons(cancel, start);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!uploading) upload();
});

cancel.addEventListener("click", () => uploading?.abort());

// Segments on show always belong to the recording in the player.
recording.addEventListener("change", () => {
  uploading?.abort();
  clearOutcome("");
  player.pause();
  URL.revokeObjectURL(player.src);
  const [file] = recording.files;
  player.hidden = !file;
  if (file) player.src = URL.createObjectURL(file);
});

player.addEventListener("timeupdate", () => {
  const now = player.currentTime + 0.001; // A seek can land just short of its target.
  for (const { start, end, view } of segments) {
    view.seek.setAttribute("aria-current", start <= now && now < end);
  }
});
