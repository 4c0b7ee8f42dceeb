// The page of the API. Its addresses are relative, so that it works under a proxy's prefix too.

async function showApi() {
  const spec = await (await fetch("openapi.json")).json();
  spec.servers = [{ url: new URL(".", location).href.replace(/\/$/, "") }];
  SwaggerUIBundle({ spec, dom_id: "#api", validatorUrl: null });
}

showApi();
