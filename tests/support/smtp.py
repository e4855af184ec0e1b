"""A loopback stand-in for a mail server."""

import email
import email.policy
import socketserver
import threading


class _Handler(socketserver.StreamRequestHandler):
    timeout = 30

    def handle(self):
        self.wfile.write(b"220 stand-in\r\n")
        for line in self.rfile:
            verb, reply = line[:4].upper(), b"250 ok\r\n"
            if verb == b"RCPT":
                self.server.recipients.append(line.decode().partition(":")[2].strip())
            elif verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                lines = iter(lambda: self.rfile.readline() or b".\r\n", b".\r\n")
                text = b"".join(line.removeprefix(b".") for line in lines)
                self.server.mails.append(
                    email.message_from_bytes(text, policy=email.policy.default)
                )
            elif verb == b"QUIT":
                reply = b"221 bye\r\n"
            self.wfile.write(reply)


class MailStandIn(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.closing = threading.Event()
        self.mails, self.recipients = [], []
