// The transcription pane: it sends a recording or the microphone, and follows the text as it comes.

import { Failure, transcribe } from "./api.js";
import { announce, byId, onSubmit, swapButtons } from "./dom.js";
import { clock, duration } from "./format.js";
import { listen, toggleListening } from "./listening.js";
import { loadRecords, offer, remember, saveRecord } from "./storage.js";
import { loadPlayer, showTranscript, shown, updateTranscript } from "./transcript.js";

const form = byId("audio-form");
const modelMenu = remember(byId("speech-model"));
const language = remember(byId("language"));
const recording = byId("recording");
const progress = byId("audio-progress");
const status = byId("audio-status");
const error = byId("audio-error");
const start = byId("transcribe");
const cancel = byId("cancel");
const captions = byId("captions");
const dictate = byId("dictate");
const caption = byId("caption");

let running = null; // The AbortController of the transcription under way.
let wasUnreachable = false;

/** It is called whenever the server answers a poll. */
export function offerSpeechModels(models) {
  byId("audio-absent").hidden = models.length > 0;
  // A microphone that is on keeps its button.
  form.hidden = models.length === 0 && captions.ariaPressed !== "true";
  dictate.hidden = models.length === 0 && dictate.ariaPressed !== "true";
  start.disabled = form.hidden || captions.ariaPressed === "true";
  offer(modelMenu, models.map((model) => model.name));
  if (wasUnreachable) tell("The server is back. Press Transcribe to try again.");
}

export const speechSettings = () => ({ model: modelMenu.value, language: language.value.trim() });

function tell(news, failure) {
  wasUnreachable = failure?.code === "unreachable";
  status.textContent = news;
  announce(error, failure?.message ?? "");
}

function showProgress(seconds) {
  const length = byId("player").duration; // NaN or Infinity if the browser cannot tell.
  const isKnown = Number.isFinite(length) && length > 0;
  if (isKnown) progress.value = seconds / length;
  tell(`Transcribed ${clock(seconds)}${isKnown ? ` of ${clock(length)}` : ""}…`);
}

/** A browser would report this as a failure of the network. */
async function checkReadable(file) {
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Failure(`${file.name} was moved, renamed or changed. Choose it again.`);
  });
}

async function run(file, signal) {
  const previous = shown;
  const transcript = { id: "latest", name: file.name, size: file.size, segments: [], note: "" };
  const show = () => (shown === transcript ? updateTranscript() : showTranscript(transcript));
  function onSegment({ start, end, text }) {
    transcript.segments.push({ start, end, text });
    show();
    showProgress(end);
  }
  const fields = { ...speechSettings(), file };
  const sentAt = performance.now();
  try {
    await checkReadable(file);
    const done = await transcribe(fields, onSegment, signal);
    const heard = transcript.segments.length ? done.language : "no speech found";
    const speed = `${clock(done.duration)} of audio in ${duration(performance.now() - sentAt)}`;
    Object.assign(transcript, { note: `${heard} · ${speed}`, isWhole: true });
    tell("");
  } catch (failure) {
    if (signal.aborted) tell("Cancelled.");
    else tell("", failure);
    // A part is worth keeping, but not in place of a whole transcript.
    if (previous?.isWhole || !transcript.segments.length) return showTranscript(previous);
    transcript.note = `incomplete: it stops at ${clock(transcript.segments.at(-1).end)}`;
  }
  show();
  saveRecord("transcripts", transcript);
}

onSubmit(form, async () => {
  if (running || start.disabled) return;
  running = new AbortController();
  swapButtons(start, cancel);
  progress.removeAttribute("value");
  recording.disabled = captions.disabled = true;
  progress.hidden = false;
  tell("Sending the recording, and waiting for its first words…");
  await run(recording.files[0], running.signal);
  running = null;
  progress.hidden = true;
  recording.disabled = captions.disabled = false;
  swapButtons(cancel, start);
});

toggleListening(captions, async (signal) => {
  const note = `from the microphone, ${new Date().toLocaleString()}`;
  const transcript = { id: "latest", name: "Captions", note, segments: [], isLive: true };
  let open = null; // The turn that is still being written.
  function keep({ start, end = start, text }) {
    transcript.isWhole = true;
    transcript.segments.push({ start, end, text: ` ${text}` });
    if (shown === transcript) updateTranscript();
    else showTranscript(transcript);
    saveRecord("transcripts", transcript);
  }
  function onText(turn) {
    open = turn.end === undefined ? turn : null;
    caption.textContent = turn.text;
    caption.scrollTop = caption.scrollHeight;
    if (!open) keep(turn);
  }
  start.disabled = true;
  tell("Listening…");
  await listen(speechSettings(), onText, signal).then(
    () => tell(transcript.segments.length ? "" : "No speech was heard."),
    (failure) => tell("", failure),
  );
  if (open) keep(open);
  caption.textContent = "";
  start.disabled = false;
});

cancel.addEventListener("click", () => running?.abort());

recording.addEventListener("change", () => {
  tell("");
  loadPlayer();
});

byId("audio").addEventListener("drop", ({ dataTransfer: { files } }) => {
  if (running || !files.length) return;
  recording.files = files;
  recording.dispatchEvent(new Event("change"));
});

showTranscript((await loadRecords("transcripts"))[0] ?? null);
