// A live transcription of the microphone, and the button that starts and stops one.

import { Failure, openRealtime, whyNoSocket } from "./api.js";
import { openMicrophone } from "./microphone.js";

const TRANSCRIPTION = "conversation.item.input_audio_transcription";

/** `run` takes a signal, which the next press aborts. The button is busy until it has ended. */
export function toggleListening(button, run) {
  let running = null;
  button.addEventListener("click", async () => {
    if (running) return running.abort();
    running = new AbortController();
    running.signal.addEventListener("abort", () => (button.ariaBusy = true));
    button.ariaPressed = true;
    try {
      await run(running.signal);
    } finally {
      running = null;
      button.ariaPressed = button.ariaBusy = false;
    }
  });
}

/**
 * Gives `onText` each turn whenever it changes, with the text that was added to it. A turn has a
 * `start` and a `text`, and an `end` once it is whole. After `signal`, it waits for the last words.
 */
export async function listen({ model, language }, onText, signal) {
  const unsent = []; // While the socket opens, which may wait for the model to load.
  let send = (event) => unsent.push(event);
  let isStopped = false;
  const closeMicrophone = await openMicrophone((audio) => {
    if (!isStopped) send({ type: "input_audio_buffer.append", audio });
  }, stop);
  function stop() {
    if (isStopped) return;
    isStopped = true;
    closeMicrophone();
    send({ type: "input_audio_buffer.commit" });
    send({ type: "input_audio_buffer.clear" }); // Its answer says that all has been read.
  }
  if (signal.aborted) return closeMicrophone();
  signal.addEventListener("abort", stop);

  const socket = openRealtime(model);
  socket.addEventListener("open", () => {
    send = (event) => socket.send(JSON.stringify(event));
    const audio = { input: { transcription: { language: language || null } } };
    [{ type: "session.update", session: { type: "transcription", audio } }, ...unsent].forEach(send);
  });
  try {
    await follow(socket, onText);
  } finally {
    isStopped = true;
    closeMicrophone();
    socket.close(1000);
  }
}

function follow(socket, onText) {
  const turns = new Map(); // Those that are not whole yet, by their item's id.
  let lastEnd = 0;
  let wasOpen = false;
  let isAllRead = false;

  function take(event) {
    const id = event.item_id;
    const turn = turns.get(id) ?? { start: event.audio_start_ms / 1000 || lastEnd, text: "" };
    if (id) turns.set(id, turn);
    if (event.error && event.error.code !== "input_audio_buffer_commit_empty") {
      throw new Failure(event.error.message, event.error.code);
    }
    if (event.type === "input_audio_buffer.cleared") isAllRead = true;
    if (event.type === `${TRANSCRIPTION}.delta`) {
      turn.text += event.delta;
      onText(turn, event.delta);
    }
    if (event.type === `${TRANSCRIPTION}.completed`) {
      lastEnd = turn.end = turn.start + event.usage.seconds;
      turns.delete(id);
      if (turn.text) onText(turn, "");
    }
  }

  return new Promise((resolve, reject) => {
    socket.addEventListener("message", ({ data }) => {
      wasOpen = true;
      try {
        take(JSON.parse(data));
        if (isAllRead && turns.size === 0) resolve();
      } catch (failure) {
        reject(failure);
      }
    });
    socket.addEventListener("close", async () => {
      reject(wasOpen ? new Failure("The connection was lost.") : await whyNoSocket());
    });
  });
}
