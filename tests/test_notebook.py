import numpy as np
import pytest

import memtui


@pytest.mark.slow
def test_a_real_kernel_shows_tables_and_figures():
    pytest.importorskip("matplotlib", reason="needs the plot extra")
    pytest.importorskip("ipykernel", reason="needs ipykernel")
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    shown = {}
    try:
        reply = client.execute_interactive(
            "import memtui, numpy as np\n"
            "rows = memtui.sweep('outer', memories=np.logspace(1, 3, 5))\n"
            "memtui.plot(rows)\n"
            "rows",
            output_hook=lambda message: shown.update(message["content"].get("data", {})),
            timeout=300,
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    assert shown["text/html"].count("<tr>") == 6
    assert "<td>316</td>" in shown["text/html"]
    assert "image/png" in shown


def test_a_users_text_stays_text_and_a_long_table_is_cut(tmp_path):
    np.save(path := tmp_path / "<b>$a$.npy", np.random.default_rng(0).standard_normal((70, 8)))
    table = memtui.analyze(path, worst="all")._repr_html_()
    assert "&lt;b&gt;<span>$</span>a<span>$</span>.npy" in table
    assert "10 more rows" in table


def test_only_numpys_floats_are_rounded():
    assert memtui.measure(memories=np.sqrt(1000)).memories == 32
    with pytest.raises(ValueError, match="whole number"):
        memtui.measure(memories=31.6)
