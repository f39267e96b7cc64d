// An OAuth issuer on loopback. It prints its URL, and then answers each JSON line on stdin:
// {claims, header} with a token, and {addKey: algorithm} with the new key's id.
import { createInterface } from "node:readline";
import { OAuth2Server } from "oauth2-mock-server";

const server = new OAuth2Server();
const first = await server.issuer.keys.generate("RS256");
await server.start(Number(process.argv[2] ?? 0), "127.0.0.1");
server.issuer.url = `http://127.0.0.1:${server.address().port}`;

// As a real issuer does, it grants what was asked for, to the resource that was named (RFC 8707).
let scope;
server.service.on("beforeAuthorizeRedirect", (_, request) => (scope = request.query.scope));
server.service.on("beforeTokenSigning", (token, request) => {
  Object.assign(token.payload, { aud: request.body.resource, scope });
});

console.log(JSON.stringify(server.issuer.url));
for await (const line of createInterface({ input: process.stdin })) {
  const { addKey, kid = first.kid, claims } = JSON.parse(line);
  const transform = (_, payload) => {
    Object.assign(payload, claims);
    for (const name in payload) if (payload[name] === null) delete payload[name];
  };
  const result = addKey
    ? (await server.issuer.keys.generate(addKey)).kid
    : await server.issuer.buildToken({ kid, scopesOrTransform: transform });
  console.log(JSON.stringify(result));
}
await server.stop();
