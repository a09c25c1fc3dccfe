"""Apache Kafka with SASL over TLS on one port, client certificates on another, and access rules."""

import subprocess

from tests.support.kafka import ApacheKafka, free_port

USER, PASSWORD, KEY_PASSWORD = "mender", "correct-horse-battery", "staple-for-the-key"
_MODULES = "org.apache.kafka.common.security"


def _certificate(folder, name, *options):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
    request = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", f"{name}.pem"]
    subprocess.run([*request, *key, *options], cwd=folder, check=True, capture_output=True)


def make_certificates(folder):
    """An authority `ca`, which signs `broker` and `client`, and an authority `stranger`, which signs nothing."""
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for authority in ("ca", "stranger"):
        _certificate(folder, authority, "-noenc", "-addext", "keyUsage=keyCertSign,digitalSignature")
    _certificate(folder, "broker", "-noenc", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    _certificate(folder, "client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())


class SecureKafka(ApacheKafka):
    """`address` stays open to all, so that a test can prepare topics and read the output."""

    def __init__(self, folder):
        make_certificates(folder)
        ports = {"SASL_SSL": free_port(), "SSL": free_port()}
        self.sasl_address, self.tls_address = (f"127.0.0.1:{port}" for port in ports.values())
        scram = f"{_MODULES}.scram.ScramLoginModule required;"
        plain = f'{_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
        }
        user = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
        super().__init__(folder, listeners=ports, properties=properties, format_options=user)

    def with_password(self, **changes):
        login = {"sasl_username": USER, "sasl_password": PASSWORD, "sasl_mechanism": "SCRAM-SHA-512"}
        return {"brokers": self.sasl_address, "ssl_ca": self.folder / "ca.pem", **login, **changes}

    def with_certificate(self, **changes):
        files = {"ssl_ca": "ca.pem", "ssl_cert": "client.pem", "ssl_key": "client.key"}
        paths = {setting: self.folder / name for setting, name in files.items()}
        return {"brokers": self.tls_address, **paths, "ssl_key_password": KEY_PASSWORD, **changes}
