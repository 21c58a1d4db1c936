import asyncio

from faust.types.settings import Settings as FaustSettings

from offnominal.daemon.faust_app import AgentApp


def test_unprefixed_environment_variables_are_ignored(monkeypatch, tmp_path):
    names = {setting.env_name for setting in FaustSettings.SETTINGS.values() if setting.env_name}
    assert {"APP_VERSION", "WEB_PORT"} <= names
    for name in (names - {"APP_ENV_PREFIX"}) | {"DJANGO_SETTINGS_MODULE"}:
        monkeypatch.setenv(name, "tcp://10.0.0.1:80")

    async def start_and_stop():
        app = AgentApp(str(tmp_path))
        await app.start()
        await app.stop()
        return app

    app = asyncio.run(start_and_stop())
    assert app.conf.version == 1
    assert app.conf.datadir == tmp_path
