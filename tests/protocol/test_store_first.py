"""The simulator stores before it sends. So must the real driver, or its findings say nothing."""

from unittest.mock import Mock

import pytest

from mpcfed.errors import LocalError
from mpcfed.federation.folder import Folder
from mpcfed.network.links import Links
from mpcfed.protocol.messages import Hello, Leave, Reason, decode
from mpcfed.protocol.site import Site
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.journal import NoJournal
from tests.helpers import library_folders


@pytest.mark.parametrize("is_full", [False, True])
def test_the_driver_stores_before_it_sends(tmp_path, monkeypatch, is_full):
    kinds = set()
    monkeypatch.setattr(Links, "send", lambda _, party, *wire: kinds.add(type(decode(*wire))))
    folder = Folder.load(library_folders(tmp_path)[0])
    site = Site(folder.agreement.parameters, 0, {}, 1)
    site.connected(1)  # it asks to store its nonce, and to send it
    store = Mock(**{"apply.side_effect": LocalError("the disk is full") if is_full else None})
    driver = Driver(site, folder.open_links(), store, NoJournal(), None)
    try:
        if is_full:
            with pytest.raises(LocalError, match="full"):
                driver.call()
        else:
            driver.call()
    finally:
        driver.close(Reason.PAUSED)
        driver.links.close()
    assert kinds == ({Leave} if is_full else {Hello, Leave})
