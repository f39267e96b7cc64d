// A form for a tool's arguments: a field for each plain property, and JSON for the rest.

export const make = (tag, properties = {}, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};

export function form(container, schema, values) {
  const properties = Object.entries(schema.properties ?? {});
  const isPlain = schema.properties && Object.keys(values).every((name) => name in schema.properties);
  const fields = isPlain
    ? properties.map(([name, member]) => field(name, member, values[name], schema.required?.includes(name)))
    : [field("Arguments, as JSON", {}, values)];
  container.replaceChildren(...fields.map(({ label }) => label));
  // Gives the arguments, or throws. The server checks them, so a mistake looks as it would to a model.
  return () => (isPlain ? Object.fromEntries(fields.map(({ name, read }) => [name, read()])) : fields[0].read() ?? {});
}

function field(name, declared, value, isRequired) {
  const others = declared.anyOf?.filter(({ type }) => type !== "null") ?? [];
  const schema = others.length === 1 ? { ...declared, ...others[0] } : declared;
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const isText = [schema.type].flat().includes("string") && !choices && value !== null;
  const written = (each) => (each === undefined ? "" : isText ? each ?? "" : JSON.stringify(each));
  const options = choices?.map((each) => new Option(typeof each === "string" ? each : written(each), written(each)));
  const input = options
    ? make("select", {}, new Option(""), ...options)
    : make((isText && !String(value).includes("\n")) || ["number", "integer"].includes(schema.type) ? "input" : "textarea", { spellcheck: false });
  Object.assign(input, { name, value: written(value), placeholder: written(schema.default), title: schema.description ?? "" });

  function read() {
    try {
      if (input.value === "") return isText && value === "" ? "" : undefined;
      return isText ? input.value : JSON.parse(input.value);
    } catch {
      throw new Error(`${name}: ${input.value} is not ${schema.type ? `a JSON ${schema.type}` : "JSON"}.`);
    }
  }
  return { name, read, label: make("label", {}, make("span", {}, name, isRequired ? " *" : ""), input) };
}
