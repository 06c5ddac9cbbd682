//! The two files that Gemini's schedulers read. Clients that are not Ration's are kept as they are.

use std::collections::BTreeMap;

use crate::model::Format;

/// The memory cap of a new client when neither a cap nor the GPU's size is known: 1 TiB, so none.
/// Leaving it out would mean 1 GiB.
const NO_MEMORY_CAP: u64 = 1 << 40;

/// One client's settings. Shares are in thousandths of the GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Client {
    pub(super) request: u32,
    pub(super) limit: u32,
    /// A cap to write. Without one, the file's own stays.
    pub(super) memory_cap_bytes: Option<u64>,
    /// The GPU's memory, for a client that the file does not have yet.
    pub(super) whole_memory_bytes: Option<u64>,
}

impl Client {
    fn memory(&self, in_file: Option<&str>) -> String {
        match (self.memory_cap_bytes, in_file) {
            (None, Some(kept)) => kept.to_owned(),
            (cap, _) => cap.or(self.whole_memory_bytes).unwrap_or(NO_MEMORY_CAP).to_string(),
        }
    }
}

fn fraction(thousandths: u32) -> String {
    format!("{}.{:03}", thousandths / 1000, thousandths % 1000)
}

impl Format {
    /// `text` with the clients set, or what is wrong with it. Gemini checks nothing, and a malformed
    /// key file ends its daemon, so a file that is not understood is never written back.
    pub(super) fn update(
        self,
        text: &str,
        clients: &BTreeMap<String, Client>,
    ) -> Result<String, String> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        match self {
            Self::Gemini1 => update_list(text, clients),
            Self::Gemini2 => update_key_file(text, clients),
        }
    }
}

fn update_list(text: &str, clients: &BTreeMap<String, Client>) -> Result<String, String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let (count, fields) = words.split_first().unwrap_or((&"0", &[]));
    let (rows, rest) = fields.as_chunks::<4>();
    let numeric = |row: &[&str; 4]| row[1..].iter().all(|field| field.parse::<f64>().is_ok());
    if count.parse() != Ok(rows.len()) || !rest.is_empty() || !rows.iter().all(numeric) {
        return Err(
            "expected a client count, then that many lines of name, request, limit and memory"
                .into(),
        );
    }
    let others = rows.iter().filter(|row| !clients.contains_key(row[0]));
    let mut lines: Vec<String> = others.map(|row| row.join(" ")).collect();
    for (name, client) in clients {
        let memory = client.memory(rows.iter().find(|row| row[0] == name).map(|row| row[3]));
        lines.push(format!(
            "{name} {} {} {memory}",
            fraction(client.request),
            fraction(client.limit)
        ));
    }
    Ok(lines.iter().fold(format!("{}\n", lines.len()), |text, line| text + line + "\n"))
}

fn update_key_file(text: &str, clients: &BTreeMap<String, Client>) -> Result<String, String> {
    // Each group's name and lines. The first has no name, and holds the comments at the top.
    let mut groups: Vec<(&str, Vec<String>)> = vec![("", Vec::new())];
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let is_key = line.contains('=') && groups.len() > 1;
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            groups.push((name, Vec::new()));
        } else if !(is_key || line.is_empty() || line.starts_with('#')) {
            return Err(format!(
                "line {} is not a [group], a key=value in one, or a comment",
                index + 1
            ));
        }
        let last = groups.len() - 1;
        groups[last].1.push(line.to_owned());
    }
    for (name, client) in clients {
        let known = groups.iter().rposition(|(group, _)| group == name);
        if known.is_none() {
            groups.push((name, vec![format!("[{name}]")]));
        }
        let index = known.unwrap_or(groups.len() - 1);
        let lines = &mut groups[index].1;
        set_key(lines, "MinUtil", &fraction(client.request));
        set_key(lines, "MaxUtil", &fraction(client.limit));
        if client.memory_cap_bytes.is_some() || known.is_none() {
            set_key(lines, "MemoryLimit", &client.memory(None));
        }
    }
    Ok(groups
        .iter()
        .flat_map(|(_, lines)| lines)
        .fold(String::new(), |text, line| text + line + "\n"))
}

/// Sets a key in a group, whose first line is its header. Of repeated keys the last one counts.
fn set_key(lines: &mut Vec<String>, key: &str, value: &str) {
    let has_key = |line: &String| line.split_once('=').is_some_and(|(name, _)| name.trim() == key);
    match lines.iter().rposition(has_key) {
        Some(index) => lines[index] = format!("{key}={value}"),
        None => lines.insert(1, format!("{key}={value}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours(memory_cap_bytes: Option<u64>) -> BTreeMap<String, Client> {
        let client =
            Client { request: 50, limit: 50, memory_cap_bytes, whole_memory_bytes: Some(800) };
        [("ours".to_owned(), client)].into()
    }

    #[test]
    fn the_list_keeps_other_clients_and_an_exact_count() {
        let update = |text, cap| Format::Gemini1.update(text, &ours(cap)).unwrap();
        assert_eq!(update("", None), "1\nours 0.050 0.050 800\n");
        let two = "2\r\nours 1 1 64\r\nns/theirs 0.1 0.5 1024\r\n";
        assert_eq!(update(two, None), "2\nns/theirs 0.1 0.5 1024\nours 0.050 0.050 64\n");
        assert!(update(two, Some(9)).ends_with("ours 0.050 0.050 9\n"));
    }

    #[test]
    fn the_key_file_keeps_other_groups_keys_and_comments() {
        let update = |text| Format::Gemini2.update(text, &ours(None)).unwrap();
        assert_eq!(update(""), "[ours]\nMemoryLimit=800\nMaxUtil=0.050\nMinUtil=0.050\n");
        let updated =
            update("# mine\n[ours]\nMaxUtil = 1\nMemoryLimit=2GiB\n\n[theirs]\nMaxUtil=0.3\n");
        assert_eq!(
            updated,
            "# mine\n[ours]\nMinUtil=0.050\nMaxUtil=0.050\nMemoryLimit=2GiB\n\n[theirs]\nMaxUtil=0.3\n"
        );
        assert_eq!(update(&updated), updated);
    }

    #[test]
    fn a_file_that_is_not_understood_is_refused() {
        for text in ["3\na 0 1 5\n", "1\na 0 1\n", "1\na x 1 5\n", "[a]\nMaxUtil=1\n"] {
            assert!(Format::Gemini1.update(text, &ours(None)).is_err(), "{text}");
        }
        for text in ["1\na 0 1 5\n", "MaxUtil=1\n", "[a\n"] {
            assert!(Format::Gemini2.update(text, &ours(None)).is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_gemini_files() {
        let client =
            Client { request: 5, limit: 50, memory_cap_bytes: None, whole_memory_bytes: None };
        let clients = BTreeMap::from([("a".to_owned(), client)]);
        let examples = [
            "2\na 0.1 0.2 100\nb 0.3 0.4 200\n",
            "# top\n[a]\nMaxUtil=0.5\nMemoryLimit=1G\n[b]\nx=1\n",
        ];
        ration_fuzz::text(&examples, |text| {
            for format in [Format::Gemini1, Format::Gemini2] {
                let Ok(written) = format.update(text, &clients) else { continue };
                assert_eq!(format.update(&written, &clients).as_ref(), Ok(&written));
            }
        });
    }
}
