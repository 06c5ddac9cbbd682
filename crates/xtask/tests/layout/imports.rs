//! Finding what each module of a crate imports, outside its tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use proc_macro2::{TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, Meta, Token, UseTree};

/// The segments of a path. A module's path starts below the crate's root.
type Names = Vec<String>;

pub struct Import {
    pub from: Names,
    pub target: Target,
    file: PathBuf,
    written: Names,
}

pub enum Target {
    /// The module of this crate in which the thing is defined.
    Module(Names),
    /// A path that leads out of the crate.
    Foreign(Names),
}

impl fmt::Display for Import {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} imports {}", self.file.display(), self.written.join("::"))
    }
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// Every path that it names.
    paths: Vec<Names>,
    /// What its `use` items call things.
    aliases: BTreeMap<String, Names>,
    globs: Vec<Names>,
    /// The items that it defines.
    items: Vec<String>,
    children: Vec<syn::ItemMod>,
}

pub struct Crate(BTreeMap<Names, Module>);

impl Crate {
    /// Reads the crate whose root is `file`, which is relative to `base`.
    pub fn read(base: &Path, file: &Path) -> Self {
        let mut krate = Self(BTreeMap::new());
        krate.add(base, Vec::new(), (file, file.parent().unwrap()), &parse(&base.join(file)));
        krate
    }

    /// Adds a module, whose children's files are in `dir`.
    fn add(&mut self, base: &Path, at: Names, (file, dir): (&Path, &Path), items: &[Item]) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        items.iter().for_each(|item| module.visit_item(item));
        for child in &module.children {
            let name = child.ident.to_string();
            let (dir, at) = (dir.join(&name), [&at[..], &[name]].concat());
            if let Some((_, items)) = &child.content {
                self.add(base, at, (file, &dir), items);
            } else {
                let flat = dir.with_extension("rs");
                let file = if base.join(&flat).exists() { flat } else { dir.join("mod.rs") };
                self.add(base, at, (&file, &dir), &parse(&base.join(&file)));
            }
        }
        self.0.insert(at, module);
    }

    pub fn top_modules(&self) -> impl Iterator<Item = (&str, &Path)> {
        let top = self.0.iter().filter(|(at, _)| at.len() == 1);
        top.map(|(at, module)| (at[0].as_str(), module.file.as_path()))
    }

    pub fn imports(&self) -> Vec<Import> {
        let imports = self.0.iter().flat_map(|(from, module)| {
            module.paths.iter().map(|written| Import {
                from: from.clone(),
                target: self.resolve(from, from, written, 0),
                file: module.file.clone(),
                written: written.clone(),
            })
        });
        imports.collect()
    }

    /// Where `path` leads from the module `start`, on behalf of the module `user`.
    ///
    /// Names that the user or its ancestors have imported are followed to where they come from. Any
    /// other module is taken at its word, since from outside it counts as one with what it re-exports.
    fn resolve(&self, user: &[String], start: &[String], path: &[String], depth: usize) -> Target {
        let mut at = start.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ => {
                    // The depth ends a loop such as `use name::name`.
                    let origin =
                        self.origin(&at, name).filter(|_| user.starts_with(&at) && depth < 8);
                    return match origin {
                        Some(origin) => self.resolve(
                            user,
                            &at,
                            &[&origin, &path[index + 1..]].concat(),
                            depth + 1,
                        ),
                        None if index == 0 && !self.0[&at].items.contains(name) => {
                            Target::Foreign(path.to_vec())
                        }
                        None => Target::Module(at),
                    };
                }
            }
        }
        Target::Module(at)
    }

    /// The path by which the module `at` has imported `name`, if it has.
    fn origin(&self, at: &[String], name: &String) -> Option<Names> {
        let module = &self.0[at];
        let offers = |glob: &&Names| {
            let mut source = at.to_vec();
            for step in *glob {
                match step.as_str() {
                    "crate" => source.clear(),
                    "super" => drop(source.pop()),
                    "self" => {}
                    _ => source.push(step.clone()),
                }
            }
            self.0.get(&source).is_some_and(|source| {
                source.items.contains(name) || source.aliases.contains_key(name)
            })
        };
        let from_glob =
            || Some([&module.globs.iter().find(offers)?[..], std::slice::from_ref(name)].concat());
        module
            .aliases
            .get(name)
            .cloned()
            .or_else(|| from_glob().filter(|_| !module.items.contains(name)))
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text =
        fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let parsed =
        syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    if is_for_tests(&parsed.attrs) { Vec::new() } else { parsed.items }
}

/// Whether these hold `cfg(test)` or `cfg(all(test, ..))`.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        let Meta::List(list) = condition else { return condition.path().is_ident("test") };
        let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
        (list.path.is_ident("cfg") || list.path.is_ident("all"))
            && parts.is_ok_and(|parts| parts.iter().any(needs_test))
    }
    attributes
        .iter()
        .any(|attribute| attribute.path().is_ident("cfg") && needs_test(&attribute.meta))
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &UseTree) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.globs.push(path.clone());
                path.push("*".to_owned());
                return self.paths.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        self.aliases.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.paths.push(path);
    }

    /// Finds the paths in what a macro is given, which need not be Rust.
    fn add_tokens(&mut self, tokens: &TokenStream) {
        let (mut path, mut colons) = (Names::new(), 0);
        for token in tokens.clone() {
            match &token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                TokenTree::Ident(name) => {
                    self.add_path(std::mem::replace(&mut path, vec![name.to_string()]))
                }
                TokenTree::Group(group) => {
                    match syn::parse2(TokenStream::from(token.clone())) {
                        Ok(tree) if colons == 2 => self.add_use(std::mem::take(&mut path), &tree),
                        _ => self.add_tokens(&group.stream()),
                    }
                    self.add_path(std::mem::take(&mut path));
                }
                _ => self.add_path(std::mem::take(&mut path)),
            }
            colons = 0;
        }
        self.add_path(path);
    }

    /// A lone name is a variable, or was imported by a `use`, which counts already. But `use super::*`
    /// does not say what it brings.
    fn add_path(&mut self, path: Names) {
        let is_a_type = path.first().is_some_and(|name| name.starts_with(char::is_uppercase));
        if path.len() > 1 || (is_a_type && !self.globs.is_empty()) {
            self.paths.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Mod(item) => (&item.attrs, None),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_for_tests(attributes) {
            self.items.extend(name.map(ToString::to_string));
            match item {
                Item::Mod(child) => self.children.push(child.clone()),
                Item::Use(import) => self.add_use(Vec::new(), &import.tree),
                _ => visit::visit_item(self, item),
            }
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        let is_exempt = match item {
            ImplItem::Const(item) => is_for_tests(&item.attrs),
            ImplItem::Fn(item) => is_for_tests(&item.attrs),
            _ => false,
        };
        if !is_exempt {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_field(&mut self, field: &syn::Field) {
        if !is_for_tests(&field.attrs) {
            visit::visit_field(self, field);
        }
    }

    /// `pub(in crate::path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(&call.tokens);
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.add_tokens(&attribute.tokens);
    }
}
