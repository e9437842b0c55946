"""A connection to the site's broker that keeps itself up, in paho's thread, and says why when it is down."""

import logging
import socket
import ssl
import sys
import time
from typing import Any, Callable, Dict, List, Optional, Type

import paho.mqtt.client as paho

from blepos_edge.base.errors import UserError
from blepos_edge.site import Mqtt

log = logging.getLogger(__name__)

RETRY_S = (1, 5)  # the first and the longest wait
SLOW_RETRY_S = 15  # after a refusal, which a person has to mend
BRIEF_S, MAX_BRIEF_SESSIONS = 10.0, 3  # this many connections in a row that end this soon look like eviction
SEND_BUFFER_BYTES = 32768  # keeps what a frozen broker hides in the socket small

Handler = Callable[[paho.MQTTMessage], None]


class Client(paho.Client):
    def reconnect(self) -> Any:
        """paho retries only after an OSError. Anything else ends its thread."""
        try:
            return super().reconnect()
        except ssl.CertificateError as error:  # which is no OSError on Python 3.6
            raise error if isinstance(error, OSError) else ssl.SSLError(str(error)) from None
        except UnicodeError as error:
            raise OSError("that is no host's name") from error


def new_client(client_id: str = "", kind: Type[Client] = Client, clean_session: bool = True) -> paho.Client:
    """A client of paho 1.6 or 2. Their callbacks differ in the arguments after the first few."""
    if hasattr(paho, "CallbackAPIVersion"):
        return kind(paho.CallbackAPIVersion.VERSION2, client_id=client_id, clean_session=clean_session)
    return kind(client_id=client_id, clean_session=clean_session)


def _call_each(handlers: List[Handler], message: paho.MQTTMessage) -> None:
    for handler in handlers:
        handler(message)


def _password(settings: Mqtt) -> Optional[str]:
    try:
        return settings.password_file.read_text(encoding="utf-8-sig").rstrip("\r\n") if settings.password_file else None
    except (OSError, UnicodeDecodeError) as error:  # the name is left out, in case it is the password itself
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise UserError(f"mqtt.password_file: cannot read the file: {reason}. Check its name and rights.") from None


def _tls_context(settings: Mqtt) -> ssl.SSLContext:
    """It verifies the broker's certificate and name, against `ca_file` or else the system's authorities."""
    key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=str(settings.ca_file) if settings.ca_file else None)
        if settings.cert_file:
            key = "cert_file or key_file"
            context.load_cert_chain(str(settings.cert_file), str(settings.key_file or settings.cert_file), password="")
        return context
    except OSError as error:
        raise UserError(
            f"mqtt.{key}: cannot load it: {error.strerror}. Give a readable PEM file without a passphrase."
        ) from error


class Connection:
    """Nothing here waits for the broker, unless asked to. Handlers run in paho's thread.

    quiet: log nothing, for a caller that tells of `problem` itself.
    persistent: have the broker keep the messages of QoS 1 while this client id is away.
    """

    client_type: Type[Client] = Client

    def __init__(self, settings: Mqtt, client_id: str = "", quiet: bool = False, persistent: bool = False) -> None:
        self._qos = int(persistent)
        self._quiet = quiet
        self._settings, self._client_id = settings, client_id
        self.address = f"{settings.host}:{settings.port}"
        self.up = False
        self.problem: Optional[str] = None  # why it is down, with the remedy
        self.session = 0  # counts the connections made
        self._subscriptions: Dict[str, List[Handler]] = {}
        self._closing = self._explained = False
        self._up_s, self._brief_count = 0.0, 0
        client = self.client = new_client(client_id, self.client_type, clean_session=not persistent)
        client.suppress_exceptions = True  # one would end paho's thread, with every publish still reporting success
        client.reconnect_delay_set(*RETRY_S)
        client.on_socket_open, client.on_connect = self._on_socket_open, self._on_connect
        client.on_connect_fail, client.on_disconnect = self._on_connect_fail, self._on_disconnect
        if settings.username:
            client.username_pw_set(settings.username, _password(settings))
        if settings.tls:
            client.tls_set_context(_tls_context(settings))

    def subscribe(self, topic: str, handler: Handler) -> None:
        """The subscription is renewed with every connection. A topic can have several handlers."""
        is_new = topic not in self._subscriptions
        handlers = self._subscriptions.setdefault(topic, [])
        handlers.append(handler)
        if is_new:
            self.client.message_callback_add(topic, lambda _client, _data, message: _call_each(handlers, message))
            if self.up:
                self.client.subscribe(topic, self._qos)

    def drop(self, handler: Handler) -> None:
        for handlers in self._subscriptions.values():
            if handler in handlers:
                handlers.remove(handler)

    def start(self) -> None:
        self.client.connect_async(self._settings.host, self._settings.port, self._settings.keepalive_s)
        self.client.loop_start()

    def wait_until_up(self, limit_s: float) -> bool:
        """Gives up at the first failure."""
        give_up_s = time.monotonic() + limit_s
        while not self.up and not self.problem and time.monotonic() < give_up_s:
            time.sleep(0.005)
        return self.up

    def close(self) -> None:
        """Disconnect cleanly, which cancels the will. paho's thread is not waited for, as the broker may be frozen."""
        self._closing = True
        self.client.disconnect()

    def _on_socket_open(self, _client: Any, _data: Any, sock: Any) -> None:
        self._explained = False
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm costs 40 ms a burst
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, *_: Any) -> None:
        if reason != 0:
            why = str(paho.connack_string(reason)).rstrip(".")
            return self._down(
                f"it refused the login ({why}). Check username and password_file under [mqtt]", SLOW_RETRY_S
            )
        for topic in list(self._subscriptions):
            self.client.subscribe(topic, self._qos)
        self.session += 1
        self.up, self._up_s = True, time.monotonic()
        if self._brief_count < MAX_BRIEF_SESSIONS:
            self.problem = None
            if not self._quiet:
                log.info("broker %s: connected", self.address)

    def _on_connect_fail(self, *_: Any) -> None:
        error, self._brief_count = sys.exc_info()[1], 0  # paho calls this while it handles the exception
        if isinstance(error, ssl.SSLError):
            why = getattr(error, "verify_message", None) or getattr(error, "reason", None) or error
            self._down(
                f"TLS failed ({why}). Check ca_file, the host's name, the port and this machine's clock", SLOW_RETRY_S
            )
        else:
            why = getattr(error, "strerror", None) or error
            self._down(f"cannot connect ({why}). Check that it runs, and host and port under [mqtt]")

    def _on_disconnect(self, *_: Any) -> None:
        if self._closing or self._explained:
            self.up = False
        elif not self.up:
            self._down(
                "it does not answer as an MQTT broker. Check its port, and whether it wants TLS or a certificate"
            )
        else:
            self._brief_count = self._brief_count + 1 if time.monotonic() - self._up_s < BRIEF_S else 0
            if self._brief_count >= MAX_BRIEF_SESSIONS and self._client_id:
                twin = f'another client has the id "{self._client_id}", such as a second daemon with this site name'
                self._down(
                    f"it keeps closing the connection. Most likely {twin}", min(2 * self._brief_count, SLOW_RETRY_S)
                )
            else:
                self._down("the connection was lost")

    def _down(self, problem: str, retry_s: int = 0) -> None:
        if problem != self.problem and not self._quiet:
            log.warning("broker %s: %s; trying again", self.address, problem)
        if problem != self.problem or retry_s:
            self.client.reconnect_delay_set(*((retry_s, retry_s) if retry_s else RETRY_S))
        self.up, self.problem, self._explained = False, problem, True
