// Evaluate a flag of each type with OpenFeature's provider for Node, against the sidecar whose URL is given.
import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl: process.argv[1], headers: [["X-API-Key", "listen"]] }));
const client = OpenFeature.getClient();
const user = { targetingKey: "cai", arms: ["on"], device: "phone" };
console.log(
  JSON.stringify({
    string: await client.getStringDetails("string", "", user),
    boolean: await client.getBooleanDetails("boolean", false, user),
    integer: await client.getNumberDetails("integer", -1, user),
  }),
);
await OpenFeature.close();
