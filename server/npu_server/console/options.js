// Which model answers a chat, and how it samples.

import { byId, onSubmit } from "./dom.js";
import { offer, remember } from "./storage.js";

const form = byId("chat-options");
const [modelMenu, adapterMenu, temperature, maxTokens] = [
  "chat-model",
  "adapter",
  "temperature",
  "max-tokens",
].map((id) => remember(byId(id)));

let models = [];

export function offerChatModels(offered) {
  models = offered;
  byId("chat-absent").hidden = models.length > 0;
  byId("chat-body").hidden = byId("send").disabled = models.length === 0;
  byId("attach-label").hidden = !models.some((model) => model.abilities.includes("see"));
  offer(modelMenu, models.map((model) => model.name));
  modelMenu.dispatchEvent(new Event("change"));
}

export const onModelChanged = (listener) => modelMenu.addEventListener("change", listener);

export function chosenModel() {
  const model = models.find(({ name }) => name === modelMenu.value);
  return { ...model, seesImages: model?.abilities.includes("see") ?? false };
}

/** If they are not, it shows the user which is wrong. */
export function areOptionsValid() {
  if (!form.checkValidity()) showSettings(true);
  return form.reportValidity() && models.length > 0;
}

export const speaker = () => [modelMenu.value, adapterMenu.value].filter(Boolean).join(" + ");

export const requestFields = () => ({
  model: adapterMenu.value || modelMenu.value,
  temperature: temperature.valueAsNumber,
  max_tokens: maxTokens.valueAsNumber || null,
});

onModelChanged(() => {
  const { adapters = [] } = chosenModel();
  offer(adapterMenu, ["", ...adapters]);
  adapterMenu.parentElement.hidden = adapters.length === 0;
});

function showSettings(isShown) {
  byId("settings").hidden = !isShown;
  byId("show-settings").ariaExpanded = isShown;
}

byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));

onSubmit(form, () => {}); // Enter in a field does nothing.
