import os
from typing import Annotated

from reconciler.cli import options, serving
from reconciler.cli.options import option
from reconciler.model.errors import UserError
from reconciler.model.options import variable_of


def dev(
    source: options.Source = ".",
    ref: options.Ref = None,
    path: options.Subfolder = ".",
    var: options.Vars = None,
    secrets_dir: serving.SecretsDir = None,
    server: options.OnlyServer = None,
    host: serving.Host = serving.HOST,
    port: serving.Port = serving.PORT,
    admin_port: serving.AdminPort = None,
    sandbox_port: Annotated[
        int | None, option("sandbox-port", "Gives widgets their own origin. Default: --port + 2.", **serving.A_PORT)
    ] = None,
    public_url: serving.PublicUrl = None,
    allowed_host: serving.AllowedHosts = None,
    allowed_origin: serving.AllowedOrigins = None,
    no_auth: serving.NoAuth = False,
    interval: serving.Interval = serving.INTERVAL,
    git_timeout: options.GitTimeout = options.GIT_TIMEOUT,
    state_dir: serving.StateDir = None,
    retain_widgets: serving.RetainWidgets = serving.RETAINED,
    allow_empty: options.AllowEmpty = False,
    allow_exec: Annotated[bool, option("allow-exec", "As for serve, but on unless its variable is false.")] = True,
    git_token_file: serving.GitTokenFile = None,
    ssh_key_file: serving.SshKeyFile = None,
    known_hosts_file: serving.KnownHostsFile = None,
    allowed_signers: serving.AllowedSigners = None,
    webhook_secret_file: serving.WebhookSecretFile = None,
    admin_token_file: serving.AdminTokenFile = None,
) -> None:
    """Serve on loopback, running the source's code, with a live preview of its widgets."""
    serving.hide_credentials(source)

    from reconciler.cli import logs, process
    from reconciler.controller.options import Options
    from reconciler.controller.service import Address
    from reconciler.server.addresses import is_loopback

    if not is_loopback(host):
        raise UserError(f"dev listens only on loopback, and --host is {host}; use serve")
    logs.configure()
    given = Options(**serving.shared(locals()), admin_host=host, is_dev=True)
    with given.opened() as (opened, memory):
        service = given.service(opened, memory)

        def on_listening(url: str, admin_url: str) -> None:
            serving.announce(opened.name, url, admin_url, is_closed=service.access.is_outside and not no_auth)
            for name in map(variable_of, serving.AUTHENTICATION):
                if name in os.environ:
                    serving.say(f"dev checks no token, so {name} has no effect. To try it, use serve.")
            serving.say(f"Preview at {url}/")

        main = Address(host, port)
        admin, sandbox = main.beside(1, admin_port), main.beside(2, sandbox_port)
        process.run(lambda stop: service.over_http(main, admin, stop, on_listening, serving.introduce, sandbox))
