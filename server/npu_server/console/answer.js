// Asks the model, and writes what comes into an answer.

import { streamChat } from "./api.js";
import { counted, duration } from "./format.js";

/** It never throws: a failure is written into the answer too. */
export async function receive(answer, fields, onProgress, signal) {
  const sentAt = performance.now();
  let firstAt, finishReason, tokens = 0;
  try {
    for await (const { choices, usage } of streamChat(fields, signal)) {
      tokens = usage?.completion_tokens ?? tokens;
      for (const { delta, finish_reason } of choices) {
        firstAt ??= performance.now(); // The server sends nothing until it has a token.
        finishReason = finish_reason ?? finishReason;
        answer.text += delta.content ?? "";
        answer.reasoning += delta.reasoning_content ?? "";
        onProgress();
      }
    }
  } catch (failure) {
    answer.note = signal.aborted ? "stopped" : "";
    answer.error = signal.aborted ? "" : failure.message;
    answer.isFull = failure.code === "context_length_exceeded";
    return;
  }
  const seconds = (performance.now() - firstAt) / 1000;
  answer.isFull = finishReason === "length" && tokens !== fields.max_tokens;
  const facts = [
    !answer.text.trim() && "The model gave no answer",
    firstAt && `first token in ${duration(firstAt - sentAt)}`,
    // The first token's time is the prompt's, so the rate leaves it out.
    tokens > 1 && seconds > 0 && `${((tokens - 1) / seconds).toFixed(1)} tokens/s`,
    counted(tokens, "token"),
    finishReason === "length" && !answer.isFull && "cut at Max tokens",
  ];
  answer.note = facts.filter(Boolean).join(" · ");
}
