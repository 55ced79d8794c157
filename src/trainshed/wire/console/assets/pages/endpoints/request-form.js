// The form that sends an endpoint a request. It is built once, so that a refresh leaves what is typed alone.

import { post } from "../../api.js";
import { h, patch } from "../../dom.js";
import { bytes, latency } from "../../format.js";
import { command, withCode } from "../../widgets/layout.js";

export function requestForm(route, { name, variants, is_multi_model }) {
  const body = h("textarea", {
    "aria-label": "Body",
    placeholder: "[[5.1, 3.5, 1.4, 0.2]]",
    spellcheck: "false",
    onkeydown,
  });
  const contentType = textInput({ value: "application/json" });
  const accept = textInput({ placeholder: "The model's own" });
  const targetModel = textInput({ placeholder: "model.tar.gz" });
  const variant = h(
    "select",
    h("option", { value: "" }, "By weight"),
    variants.map((each) => h("option", each.name)),
  );
  const button = h("button.primary", { onclick: send }, "Send");
  const result = h("div", { "aria-live": "polite" });

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) button.click();
  }

  async function send() {
    button.disabled = true;
    const request = {
      body: body.value,
      content_type: contentType.value.trim(),
      accept: accept.value.trim(),
      variant: variant.value,
      target_model: targetModel.value,
    };
    try {
      const answer = await post(["endpoints", name, "send-text"], JSON.stringify(request), route.signal);
      const heading = answer.error ? h("b.problem", answer.error) : h("small", answerFacts(answer));
      patch(result, heading, command(answer.text));
    } catch (error) {
      patch(result, h("p.problem", `${error.message} `, withCode(error.hint ?? "")));
    }
    button.disabled = false;
  }

  const options = h(
    "div.actions",
    h("label", "Content type", contentType),
    h("label", "Accept", accept),
    variants.length > 1 && h("label", "Variant", variant),
    is_multi_model && h("label", "Target model", targetModel),
    button,
  );
  const title = "Send a request";
  return h("section.card.request", { "aria-label": title }, h("h2", title), body, options, result);
}

function textInput({ value = "", placeholder }) {
  return h("input", { type: "text", value, placeholder, spellcheck: "false" });
}

function answerFacts({ content_type, size_bytes, took_s, variant, is_cut }) {
  const size = is_cut ? `the start of ${bytes(size_bytes)}` : bytes(size_bytes);
  return `${content_type ?? "No content type"}, ${size}, from ${variant} in ${latency(1000 * took_s)}`;
}
