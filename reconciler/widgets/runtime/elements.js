// MCP-UI's basic remote elements, drawn in this page, for a host that has no remote DOM.
function defineElements() {
  const looks = {
    "ui-text": ({ content }) => make("span", {}, content),
    "ui-button": ({ label }, element) => make("button", {
      style: "padding: 6px 14px; font: inherit",
      onclick: () => element.dispatchEvent(new CustomEvent("press")),
    }, label),
    "ui-image": ({ src, alt = "", width, height }) => (
      make("img", { alt, ...(src && { src }), ...(width && { width }), ...(height && { height }) })
    ),
    "ui-card": () => make("div", { style: "padding: 16px; border: 1px solid #8885; border-radius: 8px" }),
    "ui-stack": ({ direction, spacing = 8, align = "stretch", justify = "flex-start" }) => {
      const stack = make("div", {});
      const flexDirection = direction === "horizontal" ? "row" : "column";
      Object.assign(stack.style, { display: "flex", flexDirection, gap: `${spacing}px` });
      Object.assign(stack.style, { alignItems: align, justifyContent: justify });
      return stack;
    },
  };

  function make(tag, properties, text) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(text ?? document.createElement("slot"));
    return made;
  }

  for (const [name, look] of Object.entries(looks)) {
    customElements.define(name, class extends HTMLElement {
      static observedAttributes = "content label src alt width height direction spacing align justify".split(" ");

      attributeChangedCallback() { this.connectedCallback(); }

      connectedCallback() {
        const attributes = Object.fromEntries([...this.attributes].map(({ name, value }) => [name, value]));
        (this.shadowRoot ?? this.attachShadow({ mode: "open" })).replaceChildren(look(attributes, this));
      }
    });
  }
}
