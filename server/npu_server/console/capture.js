// Runs on the audio thread, and posts the microphone's sound as 16-bit samples.

const PIECE_SAMPLES = 1920; // 80 ms.

class Capture extends AudioWorkletProcessor {
  #piece = new Int16Array(PIECE_SAMPLES);
  #filled = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.#piece[this.#filled++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.#filled < PIECE_SAMPLES) continue;
      this.port.postMessage(this.#piece);
      this.#filled = 0;
    }
    return true;
  }
}

registerProcessor("capture", Capture);
