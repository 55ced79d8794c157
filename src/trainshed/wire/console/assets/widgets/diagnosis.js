// The card that says why something failed.

import { h } from "../dom.js";
import { words } from "../format.js";
import { icon } from "./icons.js";
import { pairs, withCode } from "./layout.js";

// The icon and the heading for each verdict of a diagnosis.
const VERDICTS = {
  cause: ["alert", "Why it failed"],
  cause_absent: ["info", "Cause not found"],
  no_failure: ["check", "No failure"],
};

/** `linkTo(line)` gives the attributes of a link to a line of evidence. `reason` is the failure as reported. */
export function diagnosisCard(diagnosis, linkTo, reason) {
  const { verdict, summary, evidence = [], frame, fix, missing } = diagnosis;
  const evidenceLinks = evidence.map(({ line, text }) =>
    h("a", linkTo(line), h("span.line", `line ${line}`), h("code", text)),
  );
  return h(
    "section.diagnosis",
    { class: verdict, "aria-label": "Diagnosis", "data-key": "diagnosis" },
    header(diagnosis),
    h("p.summary", summary),
    evidence.length > 0 && h("div.evidence", evidenceLinks),
    pairs([
      ["Your code", frame && placeInCode(frame)],
      ["Not sure", missing ? withCode(missing) : null],
      [verdict === "cause" ? "Fix" : "Next", fix ? withCode(fix) : null],
      ["Reported", reason],
    ]),
  );
}

function header({ verdict, kind, sure, retry_helps }) {
  const isGuess = verdict === "cause" && sure === false;
  const hasKind = verdict === "cause" && kind;
  const [symbol, heading] = isGuess ? ["info", "Likely cause"] : VERDICTS[verdict];
  let retryAdvice = null;
  if (retry_helps) retryAdvice = "A retry may help";
  else if (hasKind && !isGuess) retryAdvice = "A retry will not help until something changes";
  return h(
    "header",
    icon(symbol),
    h("h2", heading),
    hasKind && h("span.tag", words(kind)),
    retryAdvice && h("span.retry", retryAdvice),
  );
}

const placeInCode = (frame) => [
  `${frame.file}, line ${frame.line}`,
  frame.function && `, in ${frame.function}`,
  frame.source && h("code.source", frame.source),
];
