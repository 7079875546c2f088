"""Finds the cluster as kubectl does, and merges kubeconfig files as it does."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import quote, urlsplit

from roost.clients.http.errors import BadEndpoint
from roost.clients.kube.credentials import Access
from roost.clients.kube.proxies import PROXY_FORMS, is_usable_proxy, is_usable_url, proxy_from
from roost.clients.kube.settings import (
    Pem,
    Plugin,
    Section,
    ServerSettings,
    User,
    fits_a_header,
    read_file,
)
from roost.formats.sources import read_text
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_builder import parse_yaml
from roost.formats.yaml_tree import Dialect, YamlMap
from roost.model import InputError, Origin

ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")
_UNSUPPORTED_LOGINS = ("auth-provider", "username", "password")


class NoCluster(BadEndpoint):
    """Nothing names a Kubernetes cluster."""


def find_access(kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> Access:
    """Takes a flag, else KUBECONFIG, ~/.kube/config, or the account of the pod that this runs in.

    Raises `InputError` for a fault in a file, and `BadEndpoint` for any other.
    """
    config = Kubeconfig([kubeconfig] if kubeconfig else _default_files(environ))
    if context or config.current_context:
        return config.access(context, environ)
    if not kubeconfig and (own := _own_cluster(environ)):
        return own
    if config.contexts:
        raise NoCluster("The kubeconfig has no current context. Name one with --kube-context.")
    if kubeconfig:
        raise NoCluster(f"{kubeconfig} has no context.")
    raise NoCluster("No Kubernetes cluster is set up here. Name one with --kubeconfig FILE.")


def _default_files(environ: Mapping[str, str]) -> list[str]:
    if listed := environ.get("KUBECONFIG"):
        paths = listed.split(os.pathsep)
    else:
        home = environ.get("HOME") or environ.get("USERPROFILE")
        paths = [os.path.join(home, ".kube", "config")] if home else []
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def _own_cluster(environ: Mapping[str, str]) -> Access | None:
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT")
    token, authority = f"{ACCOUNT_FOLDER}/token", f"{ACCOUNT_FOLDER}/ca.crt"
    if not host or not port or not os.path.exists(token):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    if not is_usable_url(server):
        raise BadEndpoint("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are no address.")
    namespace = ""
    with suppress(OSError):
        namespace = read_file(f"{ACCOUNT_FOLDER}/namespace").decode(errors="replace").strip()
    cluster = ServerSettings(server, Pem(authority, authority), proxy=proxy_from(environ, server))
    return Access("in-cluster", namespace, cluster, User(token_file=token))


class Kubeconfig:
    """The first file to give a name, or a current context, wins. Only what is used is judged."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._with_current: Section | None = None
        self._named: dict[str, dict[str, Section]] = {"cluster": {}, "user": {}, "context": {}}
        for file in map(_read, paths):
            if self._with_current is None and file.text("current-context"):
                self._with_current = file
            for kind, known in self._named.items():
                for entry in file.sections(f"{kind}s"):
                    known.setdefault(entry.text("name"), entry.section(kind))

    @property
    def current_context(self) -> str:
        return self._with_current.text("current-context") if self._with_current else ""

    @property
    def contexts(self) -> list[str]:
        return list(self._named["context"])

    def access(self, name: str | None, environ: Mapping[str, str]) -> Access:
        """That of the named context, or of the current one."""
        if not name and self._with_current:
            name = self.current_context
            context = self._referred("context", self._with_current, "current-context")
        elif name in self._named["context"]:
            context = self._named["context"][name]
        else:
            hint = did_you_mean(name or "", self.contexts)
            hint = hint or " `kubectl config get-contexts` lists them."
            raise BadEndpoint(f"There is no Kubernetes context `{name}`.{hint}")
        cluster = _cluster(self._referred("cluster", context, "cluster"), environ)
        user = User()
        if context.text("user"):
            user = _user(self._referred("user", context, "user"), cluster, environ)
        return Access(name, context.text("namespace"), cluster, user)

    def _referred(self, kind: str, section: Section, key: str) -> Section:
        name, known = section.text(key), self._named[kind]
        if name not in known:
            raise section.error(key, f"No {kind} is called `{name}`.{did_you_mean(name, known)}")
        return known[name]


def _read(path: str) -> Section:
    text = read_text(path)
    try:
        documents = parse_yaml(text, path, Dialect.KUBERNETES) or [YamlMap(path)]
    except InputError as error:
        # The parser's own words may quote a token.
        raise InputError(error.origin, "This kubeconfig is not valid YAML.") from None
    if not isinstance(documents[0], YamlMap) or documents[0].get("kind", "Config") != "Config":
        raise InputError(Origin("", path, 1), "This is not a kubeconfig.")
    return Section(documents[0])


def _cluster(section: Section, environ: Mapping[str, str]) -> ServerSettings:
    server, proxy = section.text("server"), section.text("proxy-url")
    if not is_usable_url(server) or "@" in urlsplit(server).netloc:
        raise section.error(
            "server", "`server` must be https://HOST[:PORT], or http://HOST[:PORT]."
        )
    if proxy and not is_usable_proxy(proxy):
        raise section.error("proxy-url", f"`proxy-url` must be {PROXY_FORMS}.")
    authority = section.pem("certificate-authority")
    verify = not section.flag("insecure-skip-tls-verify")
    if authority and not verify:
        raise section.error(
            "insecure-skip-tls-verify", "Give this or a certificate authority, not both."
        )
    extensions = {each.text("name"): each.fields for each in section.sections("extensions")}
    return ServerSettings(
        server,
        authority,
        verify,
        section.text("tls-server-name"),
        proxy or proxy_from(environ, server),
        extensions.get(_PLUGIN_EXTENSION, YamlMap()).get("extension"),
    )


def _user(section: Section, cluster: ServerSettings, environ: Mapping[str, str]) -> User:
    impersonation = tuple(_impersonation(section))
    if urlsplit(cluster.server).scheme == "http":  # Like kubectl, send no secret in the clear.
        return User(impersonation=impersonation)
    for key in _UNSUPPORTED_LOGINS:
        if section.fields.get(key):
            raise section.error(
                key,
                f"roost can't log in with `{key}`. Use an `exec` plugin (for OIDC, kubelogin), a "
                "token or a client certificate, or go through `kubectl proxy`.",
            )
    token = section.text("token").strip()
    if token and not fits_a_header(token):
        raise section.error("token", "`token` must be one line of text.")
    certificate, key_pem = section.pem("client-certificate"), section.pem("client-key")
    if certificate and not key_pem:
        raise section.error(None, "This user has a client certificate but no `client-key`.")
    plugin = _plugin(section.section("exec"), environ) if section.fields.get("exec") else None
    token_file = section.existing_path("tokenFile")
    return User(token, token_file, certificate, key_pem, plugin, impersonation)


def _impersonation(user: Section) -> Iterator[tuple[str, str]]:
    headers = [("as", "User", user.text("as")), ("as-uid", "Uid", user.text("as-uid"))]
    headers += [("as-groups", "Group", group) for group in user.texts("as-groups")]
    extra = user.section("as-user-extra")
    for name in extra.fields:
        header = f"Extra-{quote(name, safe='')}"
        headers += [("as-user-extra", header, value) for value in extra.texts(name)]
    for key, header, value in headers:
        if value and not fits_a_header(value):
            raise user.error(key, f"`{key}` must be one line of text.")
        if value:
            yield f"Impersonate-{header}", value


def _plugin(section: Section, environ: Mapping[str, str]) -> Plugin:
    version, command = section.text("apiVersion"), section.text("command")
    if version not in _PLUGIN_VERSIONS:
        raise section.error("apiVersion", f"`apiVersion` must be {' or '.join(_PLUGIN_VERSIONS)}.")
    if not command:
        raise section.error("command", "`exec` needs a `command`.")
    mode = section.text("interactiveMode") or "IfAvailable"
    if mode not in _INTERACTIVE_MODES:
        choices = ", ".join(_INTERACTIVE_MODES)
        raise section.error("interactiveMode", f"`interactiveMode` must be one of {choices}.")
    added = {each.text("name"): each.text("value") for each in section.sections("env")}
    if any(not name or "=" in name for name in added):
        raise section.error("env", "Each entry of `env` needs a `name`, with no `=` in it.")
    return Plugin(
        version,
        section.path("command") if os.sep in command else command,
        tuple(section.texts("args")),
        {**environ, **added},
        mode,
        section.flag("provideClusterInfo"),
        section.text("installHint"),
    )
