// Runs on the audio thread, and posts the microphone's sound as 16-bit samples at 24 kHz.
// It converts the rate itself, since not every browser will for a microphone.

const SPAN = 24_000 / sampleRate; // Of one sample that comes in, in those that go out.
const PIECE_SAMPLES = 1920; // 80 ms.

class Capture extends AudioWorkletProcessor {
  #piece = new Int16Array(PIECE_SAMPLES);
  #filled = 0;
  #mean = 0; // Of the sound under the next sample, as far as that is covered.
  #uncovered = 1;

  process([[samples = []]]) {
    for (const sample of samples) {
      let span = SPAN;
      for (; span >= this.#uncovered; this.#uncovered = 1) {
        span -= this.#uncovered;
        this.#emit(this.#mean + sample * this.#uncovered);
        this.#mean = 0;
      }
      this.#mean += sample * span;
      this.#uncovered -= span;
    }
    return true;
  }

  #emit(sample) {
    this.#piece[this.#filled++] = 32767 * Math.max(-1, Math.min(1, sample));
    if (this.#filled < PIECE_SAMPLES) return;
    this.port.postMessage(this.#piece);
    this.#filled = 0;
  }
}

registerProcessor("capture", Capture);
