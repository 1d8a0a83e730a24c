// The microphone, as pieces of 24 kHz PCM in base64.

import { Failure } from "./api.js";

const REFUSALS = {
  NotAllowedError: "The browser was not allowed to use the microphone.",
  NotFoundError: "There is no microphone.",
  NotReadableError: "The microphone could not be opened. Another program may be using it.",
};

/** Resolves to a function that turns it off. `onLost` is for one that is unplugged. */
export async function openMicrophone(onPiece, onLost) {
  if (!navigator.mediaDevices) {
    throw new Failure("Browsers give the microphone only to pages on HTTPS, or on localhost.");
  }
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((failure) => {
    throw new Failure(REFUSALS[failure.name] ?? failure.message);
  });
  const [track] = stream.getTracks();
  const context = new AudioContext();
  function close() {
    track.stop();
    if (context.state !== "closed") context.close();
  }
  try {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const mono = { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 };
    const capture = new AudioWorkletNode(context, "capture", mono);
    capture.port.onmessage = ({ data }) => {
      onPiece(btoa(String.fromCharCode(...new Uint8Array(data.buffer))));
    };
    context.createMediaStreamSource(stream).connect(capture);
  } catch (failure) {
    close();
    throw new Failure(`The microphone could not be read: ${failure.message}`);
  }
  track.addEventListener("ended", onLost);
  return close;
}
