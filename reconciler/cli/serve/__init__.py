from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli import options, serving
from reconciler.cli.options import file_option, option
from reconciler.model.errors import UserError

_HTTP_ONLY = (
    *("host", "port", "admin_host", "admin_port", "allowed_host", "allowed_origin", "no_auth", "webhook_secret_file"),
    *("admin_token_file", *serving.AUTHENTICATION),
)


def serve(
    context: typer.Context,
    source: options.Source = ".",
    ref: options.Ref = None,
    path: options.Subfolder = ".",
    var: options.Vars = None,
    secrets_dir: serving.SecretsDir = None,
    server: options.OnlyServer = None,
    stdio: Annotated[bool, option("stdio", "Serve one server over stdin and stdout, on no port.")] = False,
    host: serving.Host = serving.HOST,
    port: serving.Port = serving.PORT,
    admin_host: Annotated[str, option("admin-host", "The address of the admin port.", metavar="HOST")] = "127.0.0.1",
    admin_port: serving.AdminPort = None,
    public_url: serving.PublicUrl = None,
    allowed_host: serving.AllowedHosts = None,
    allowed_origin: serving.AllowedOrigins = None,
    no_auth: serving.NoAuth = False,
    interval: serving.Interval = serving.INTERVAL,
    git_timeout: options.GitTimeout = options.GIT_TIMEOUT,
    state_dir: serving.StateDir = None,
    retain_widgets: serving.RetainWidgets = serving.RETAINED,
    allow_empty: options.AllowEmpty = False,
    allow_exec: Annotated[
        bool, option("allow-exec", "Run Python handlers and upstream commands from the source.")
    ] = False,
    git_token_file: serving.GitTokenFile = None,
    ssh_key_file: serving.SshKeyFile = None,
    known_hosts_file: serving.KnownHostsFile = None,
    allowed_signers: serving.AllowedSigners = None,
    webhook_secret_file: serving.WebhookSecretFile = None,
    auth_issuer: Annotated[str | None, option("auth-issuer", "Accept this OAuth issuer's JWTs.", metavar="URL")] = None,
    auth_audience: Annotated[
        list[str] | None, option("auth-audience", "What they must be for. Default: the endpoint's URL.", metavar="AUD")
    ] = None,
    tokens_file: Annotated[Path | None, file_option("tokens-file", "Accept the static tokens that this lists.")] = None,
    auth_upstream: Annotated[
        str | None, option("auth-upstream", "Let the upstream at this URL judge each token.", metavar="URL")
    ] = None,
    admin_token_file: serving.AdminTokenFile = None,
) -> None:
    """Serve the manifests, and keep up with every change to them."""
    if stdio:
        _check_stdio(context)
    serving.hide_credentials(source)

    from reconciler.cli import logs, process
    from reconciler.controller.options import Options
    from reconciler.controller.service import Address
    from reconciler.server.auth.options import Auth

    logs.configure()
    given = Options(
        **serving.shared(locals()),
        auth=Auth() if stdio else Auth(auth_issuer, auth_audience or (), tokens_file, auth_upstream),
        admin_host=admin_host,
        stdio=stdio,
    )
    with given.opened() as (opened, memory):
        if stdio and server is None:
            from reconciler.cli.serve.stdio import the_only_server

            given = replace(given, server=the_only_server(opened, given.settings(), memory.recalled.widgets))
        service = given.service(opened, memory)
        if stdio:
            process.run(service.over_stdio)
            return

        def on_listening(url: str, admin_url: str) -> None:
            is_closed = service.access.is_outside and not (no_auth or service.auth)
            serving.announce(opened.name, url, admin_url, is_closed=is_closed)

        main = Address(host, port)
        admin = replace(main.beside(1, admin_port), host=admin_host)
        process.run(
            lambda stop: service.over_http(main, admin, stop, on_listening, serving.introduce), service.leaving.set
        )


def _check_stdio(context: typer.Context) -> None:
    for name in _HTTP_ONLY:
        if (given := context.get_parameter_source(name)) and given.name == "COMMANDLINE":
            raise UserError(f"--{name.replace('_', '-')} has no use with --stdio, which opens no port")
