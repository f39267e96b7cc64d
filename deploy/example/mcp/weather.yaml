kind: Server
name: weather
vars:
  WEATHER_URL: http://127.0.0.1:8000/mcp
upstreams:
  - id: app
    url: ${var.WEATHER_URL}
    expose: ["*", "!set_*"]
tools:
  - name: forecast
    upstream: app
    annotations: {readOnlyHint: true}
    examples:
      - {arguments: {city: Oslo}, result: {city: Oslo, sky: Snow}}
    ui: {entry: forecast.html, runtime: true, prefersBorder: true}
