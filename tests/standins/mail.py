"""A mailbox on loopback: real Dovecot, and aiosmtpd in front of it.

    async with MailServers() as mail:
        pa.set(**mail.settings)
        await mail.watched(pa.home)
        mail.deliver(letter("Hello", "Lunch?"))
        sent = await mail.expect()

Mail sent to `mail.address` lands in the inbox. Both servers also speak TLS, under a certificate
of their own (`mail.certificate`).
"""

import asyncio
import contextlib
import datetime
import email
import email.policy
import getpass
import imaplib
import itertools
import logging
import os
import re
import shutil
import socket
import sqlite3
import ssl
import subprocess
import tempfile
import time
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult

from tests.support import eventually, free_port, need

ADDRESS, PASSWORD = "agent@example.test", "dummy-mail-password"
HOST = "mail.example.test"
"""A name in the certificate. Only `Relay` knows where it leads."""

CONFIG = """
protocols = imap
listen = 127.0.0.1
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
default_login_user = {login_user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
ssl = yes
ssl_cert = <{folder}/certificate.pem
ssl_key = <{folder}/key.pem
disable_plaintext_auth = no
auth_failure_delay = 0
mail_fsync = never
mail_location = maildir:{folder}/mail
{extra}
namespace inbox {{
  inbox = yes
  mailbox Junk {{
    auto = create
    special_use = \\Junk
  }}
}}
passdb {{
  driver = passwd-file
  args = {folder}/users
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


def letter(subject="Hello", text="Hi.", sender="ann@example.org", files=None, **headers):
    """A well-formed mail. `In_Reply_To=` sets In-Reply-To, and `files` maps names to bytes."""
    message = EmailMessage(email.policy.SMTP.clone(max_line_length=998))
    usual = {"From": sender, "To": ADDRESS, "Subject": subject, "Date": formatdate()}
    for name, value in (usual | {"Message_ID": make_msgid(domain="example.org")} | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(text)
    for name, data in (files or {}).items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message.as_bytes()


class MailServers:
    def __init__(self, *, capabilities=""):
        """`capabilities` replaces what Dovecot advertises, such as "IMAP4rev1" for no IDLE."""
        self.address, self.password = ADDRESS, PASSWORD
        self.sent = []
        """Each mail that SMTP took, parsed, with its `recipients` and its `raw` bytes."""
        self.unknown = set()
        """Recipients that SMTP refuses."""
        self.lose_answer = False
        """SMTP takes the next mail, and hangs up before saying so."""
        self._extra = f"imap_capability = {capabilities}" if capabilities else ""
        self._expected, self._names = 0, itertools.count()

    async def __aenter__(self):
        self._dovecot = need("dovecot")
        import grp
        import pwd

        # Socket paths must be short, and Dovecot's own users must be able to get here.
        self.folder = Path(tempfile.mkdtemp(prefix="mail", dir="/tmp"))
        self.folder.chmod(0o755)
        root = os.getuid() == 0
        self._user = pwd.getpwnam("nobody" if root else getpass.getuser())
        self.imap_port, self.imaps_port = free_port(), free_port()
        self._config = self.folder / "dovecot.conf"
        self._config.write_text(
            CONFIG.format(
                folder=self.folder,
                user=self._user.pw_name,
                login_user="dovenull" if root else self._user.pw_name,
                group=grp.getgrgid(self._user.pw_gid).gr_name,
                port=self.imap_port,
                tls_port=self.imaps_port,
                extra=self._extra,
            )
        )
        (self.folder / "users").write_text(f"{ADDRESS}:{{PLAIN}}{PASSWORD}\n")
        for name in ("mail", "mail/cur", "mail/new", "mail/tmp"):
            (self.folder / name).mkdir()
            os.chown(self.folder / name, self._user.pw_uid, self._user.pw_gid)
        self.certificate = _certify(self.folder)
        await self._start_smtp()
        await self.start_imap()
        return self

    async def __aexit__(self, *_):
        for server in self._smtp:
            server.close()
        await self.stop_imap()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def settings(self):
        """For `Program.set` and `open_hub`."""
        return {
            "mail__address": ADDRESS,
            "mail__password": PASSWORD,
            "mail__imap": f"127.0.0.1:{self.imap_port}",
            "mail__smtp": f"127.0.0.1:{self.smtp_port}",
            "mail__notice_seconds": 0,
        }

    async def watched(self, home):
        """Wait until the hub in `home` has first looked, so that what comes next is new mail."""

        def looked():
            with (
                contextlib.suppress(sqlite3.OperationalError),
                contextlib.closing(sqlite3.connect(f"file:{home}/pa.db?mode=ro", uri=True)) as db,
            ):
                return db.execute("SELECT 1 FROM state WHERE key LIKE 'mail.%:junk'").fetchall()

        await eventually(looked)

    # IMAP

    async def start_imap(self):
        self._process = subprocess.Popen([self._dovecot, "-F", "-c", self._config])

        def listening():
            assert self._process.poll() is None, "Dovecot did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.imap_port)) == 0

        await eventually(listening)

    async def stop_imap(self):
        """Stop Dovecot and its sessions, which would otherwise outlive it."""
        import psutil

        if self._process.poll() is None:
            for process in (self._process, *psutil.Process(self._process.pid).children(True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            await asyncio.to_thread(self._process.wait)
            (self.folder / "run/master.pid").unlink(missing_ok=True)

    @contextlib.contextmanager
    def client(self):
        """Another mail program on the same mailbox."""
        with imaplib.IMAP4("127.0.0.1", self.imap_port, timeout=60) as client:
            client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.login(ADDRESS, PASSWORD)
            yield client

    def deliver(self, *mails, folder="INBOX", days_ago=0):
        with self.client() as client:
            for raw in mails:
                status, said = client.append(folder, None, time.time() - days_ago * 86_400, raw)
                assert status == "OK", said

    def drop(self, mails, days_ago=0):
        """Put mail straight into the inbox's files: quick, and works while Dovecot is down."""
        at = time.time() - days_ago * 86_400
        for raw in mails:
            name = f"{int(at)}.M{next(self._names):06}.test,S={len(raw)},W={len(raw)}:2,"
            draft = self.folder / "mail/tmp" / name
            draft.write_bytes(raw)
            os.utime(draft, (at, at))
            draft.rename(self.folder / "mail/cur" / name)

    def count(self, folder="INBOX", criteria="ALL"):
        with self.client() as client:
            assert client.select(folder, readonly=True)[0] == "OK"
            return len(client.search(None, criteria)[1][0].split())

    def renumber(self):
        """Give the inbox a new UIDVALIDITY and new UIDs. Call it while Dovecot is stopped."""
        for path in (self.folder / "mail").glob("dovecot*"):
            if path.name.startswith(("dovecot.index", "dovecot.list", "dovecot-uidlist")):
                path.unlink()

    @property
    def logins(self):
        return len(re.findall("Login: |auth failed", (self.folder / "log").read_text()))

    # SMTP

    async def expect(self):
        """The next mail that SMTP takes, or took and has not been returned."""
        await eventually(lambda: len(self.sent) > self._expected)
        self._expected += 1
        return self.sent[self._expected - 1]

    async def _start_smtp(self):
        logging.getLogger("mail.log").setLevel(logging.ERROR)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self.certificate, self.folder / "key.pem")

        def admit(server, session, envelope, mechanism, given):
            right = (given.login.decode(), given.password.decode()) == (ADDRESS, PASSWORD)
            return AuthResult(success=right, handled=False)

        def serve(starttls=None, **more):
            options = {"hostname": HOST, "authenticator": admit, "auth_require_tls": False}
            return asyncio.get_running_loop().create_server(
                lambda: SMTP(self, tls_context=starttls, **options), "127.0.0.1", 0, **more
            )

        self._smtp = [await serve(), await serve(starttls=tls), await serve(ssl=tls)]
        self.smtp_port, self.starttls_port, self.smtps_port = (
            server.sockets[0].getsockname()[1] for server in self._smtp
        )

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not session.authenticated:
            return "530 Authentication required"
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients, message.raw = envelope.rcpt_tos, envelope.content
        if ADDRESS in envelope.rcpt_tos:
            await asyncio.to_thread(self.deliver, envelope.content)
        self.sent.append(message)
        if self.lose_answer:
            self.lose_answer = False
            server.transport.abort()
        return "250 OK"


class Relay:
    """Stands before a port on loopback, and sees all that passes.

    With `port`, it is that server. Without, it is an HTTP and SOCKS5 proxy that takes every host
    for loopback. `edit(data, from_client)` may change what passes.
    """

    def __init__(self, port=None, edit=lambda data, from_client: data):
        self.asked, self.up, self.down = [], bytearray(), bytearray()
        self.requests = []
        self.with_greeting = False
        """The proxy's answer and the server's greeting arrive in one piece."""
        self._target, self._edit, self._writers = port, edit, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().close()

    async def _serve(self, reader, writer):
        port, answer = (
            (self._target, b"") if self._target else await self._handshake(reader, writer)
        )
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(answer + (await far_reader.readline() if self.with_greeting else b""))
        self._writers += [writer, far_writer]
        await asyncio.gather(self._pump(reader, far_writer, True), self._pump(far_reader, writer))

    async def _handshake(self, reader, writer):
        request = await reader.read(4096)
        if request.startswith(b"CONNECT"):
            host, port = request.split()[1].decode().split(":")
            answer = b"HTTP/1.1 200 OK\r\nVia: relay\r\n\r\n"
        else:
            writer.write(b"\5\0")
            request = await reader.read(4096)
            host, port = request[5:-2].decode(), int.from_bytes(request[-2:])
            answer = b"\5\0\0\1" + bytes(6)
        self.asked.append(host)
        self.requests.append(request)
        return int(port), answer

    async def _pump(self, reader, writer, from_client=False):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                (self.up if from_client else self.down).extend(data)
                writer.write(self._edit(data, from_client))


def _certify(folder):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name.from_rfc4514_string(f"CN={HOST}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), False)
    form = (pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_bytes(key.private_bytes(*form))
    (folder / "certificate.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return folder / "certificate.pem"
