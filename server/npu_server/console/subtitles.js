// A transcript as a file's text. Each is what the server gives for that `response_format`.

export const FORMATS = {
  txt: (segments) => `${plainText(segments)}\n`,
  // A cue's text is markup in both formats, and SubRip has no way to escape it.
  srt: (segments) =>
    segments
      .map((each, i) => `${i + 1}\n${span(each, ",")}\n${line(each).replaceAll("-->", "->")}\n\n`)
      .join(""),
  vtt: (segments) =>
    `WEBVTT\n\n${segments.map((each) => `${span(each, ".")}\n${escaped(line(each))}\n\n`).join("")}`,
};

export const plainText = (segments) => segments.map(({ text }) => text).join("").trim();

const line = ({ text }) => text.trim().replace(/\s+/g, " "); // A blank line would end the cue.

const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function span({ start, end }, point) {
  const clock = (seconds) => {
    const ms = Math.round(seconds * 1000);
    const hours = String(Math.floor(ms / 3_600_000)).padStart(2, "0");
    return hours + new Date(ms).toISOString().slice(13, 23).replace(".", point);
  };
  return `${clock(start)} --> ${clock(end)}`;
}
