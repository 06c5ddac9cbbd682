//! The files through which a preload reaches the shim, and harms no program that cannot load it.
//!
//! The path to preload ends in `${PLATFORM}`. glibc puts its name for the processor there, and finds the entry,
//! or in a 32-bit program an empty library. musl takes the path as it stands, and skips a file that is not there.

/// The directory for these files, beside the shim.
pub const DIR: &str = "entry";

/// What to preload from that directory. AddressSanitizer ends a program unless the name of its first library
/// has `libasan.so` in it. It also ends one that has a file of such a name mapped, so these are links.
pub const PRELOAD: &str = "libgemini_shim.before-libasan.so.${PLATFORM}";

const ENTRY: &str = "libgemini_shim_entry.so";
const EMPTY: &str = "libempty32.so";

/// Each file's name and contents.
pub fn files() -> [(&'static str, Vec<u8>); 2] {
    [(ENTRY, include_bytes!(env!("EMBED_ENTRY")).into()), (EMPTY, empty_i386_library())]
}

/// Each link's name and target. The platform is empty once a shell has expanded the path a second time.
pub fn links() -> impl Iterator<Item = (String, &'static str)> {
    let own = ["x86_64", "haswell", "xeon_phi", "aarch64", ""].map(|platform| (platform, ENTRY));
    let all = own.into_iter().chain(["i686", "i586"].map(|platform| (platform, EMPTY)));
    all.map(|(platform, target)| (PRELOAD.replace("${PLATFORM}", platform), target))
}

/// An ELF file with no code and no symbol, in little-endian words.
fn empty_i386_library() -> Vec<u8> {
    const HEADERS: u32 = 52;
    const DYNAMIC: u32 = HEADERS + 3 * 32;
    const HASH: u32 = DYNAMIC + 6 * 8;
    const SYMBOLS: u32 = HASH + 16;
    const END: u32 = SYMBOLS + 16;
    const READ_WRITE: u32 = 6;
    let halves = |first: u32, second: u32| first | second << 16;
    let words: [&[u32]; 8] = [
        // 32 bits and version 1; a shared object for the 386, with three segments.
        &[u32::from_le_bytes(*b"\x7fELF"), 0x01_0101, 0, 0, halves(3, 3), 1],
        &[0, HEADERS, 0, 0, halves(HEADERS, 32), 3, 0],
        // PT_LOAD, PT_DYNAMIC, and PT_GNU_STACK, without which the stack would become executable.
        &[1, 0, 0, 0, END, END, READ_WRITE, 4096],
        &[2, DYNAMIC, DYNAMIC, DYNAMIC, HASH - DYNAMIC, HASH - DYNAMIC, READ_WRITE, 4],
        &[0x6474_e551, 0, 0, 0, 0, 0, READ_WRITE, 16],
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL. The null symbol is the empty string too.
        &[4, HASH, 5, SYMBOLS, 6, SYMBOLS, 10, 1, 11, 16, 0, 0],
        &[1, 1, 0, 0],
        &[0; 4],
    ];
    words.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}
