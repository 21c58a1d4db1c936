"""An OIDC token endpoint on loopback, which issues RS256 tokens for the client credentials grant."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

CLIENT_ID = "oauth"
CLIENT_SECRET = "s3cret: +/=%\u00e9"
ISSUER = "https://issuer.invalid"
KEY_BYTES = 256


def encode_base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        encoded_credentials = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        credentials = [unquote_plus(part) for part in encoded_credentials.split(":")]
        if self.server.failure_status:
            self.send_json(self.server.failure_status, {})
        elif credentials != [CLIENT_ID, CLIENT_SECRET] or form["grant_type"] != "client_credentials":
            self.send_json(HTTPStatus.UNAUTHORIZED, {"error": "invalid_client"})
        else:
            token = self.server.issue_token(audience=form.get("scope"))
            self.send_json(HTTPStatus.OK, {"access_token": token, "expires_in": self.server.lifetime_seconds})

    def send_json(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class TokenEndpoint(ThreadingHTTPServer):
    """The audience of a token is the requested scope. While `failure_status` is set, every response has it."""

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), TokenHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}/token"
        self.lifetime_seconds = 3600
        self.failure_status = None
        self.tokens = []
        self._key = rsa.generate_private_key(65537, 8 * KEY_BYTES)

    def format_key_set(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(KEY_BYTES)
        return json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": encode_base64url(modulus), "e": "AQAB"}]})

    def issue_token(self, audience):
        now = int(time.time())
        claims = {"iss": ISSUER, "sub": CLIENT_ID, "aud": audience, "iat": now, "jti": str(len(self.tokens))}
        claims["exp"] = now + self.lifetime_seconds + 1
        message = ".".join(
            encode_base64url(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims)
        )
        signature = self._key.sign(message.encode(), padding.PKCS1v15(), hashes.SHA256())
        self.tokens.append(f"{message}.{encode_base64url(signature)}")
        return self.tokens[-1]


@contextmanager
def run_token_endpoint(tls_context=None):
    with TokenEndpoint(tls_context) as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield endpoint
        finally:
            endpoint.shutdown()
