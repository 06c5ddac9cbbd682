//! The `ration` that `cargo install --git` gives. Cargo must not run as root, so `cargo xtask test`
//! installs it with `tests/install-from-git.sh`, and names it in `INSTALLED_RATION`.

use ration_e2e::*;

#[test]
fn it_holds_a_command_to_its_tokens() {
    needs_root!();
    let ration = std::env::var_os("INSTALLED_RATION").unwrap_or_default();
    if have("INSTALLED_RATION", !ration.is_empty()) {
        let _cores = all_cores();
        assert_holds_to_tokens(ration.as_ref());
    }
}
