//! What an Event says.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

/// Names an object, in whichever version.
pub fn reference(object: &impl Resource<DynamicType = ()>) -> ObjectReference {
    ObjectReference { resource_version: None, ..object.object_ref(&()) }
}

/// An Event that has yet to be sent.
#[derive(Debug, Clone, PartialEq)]
pub struct Note {
    /// The object whose owner should hear it.
    pub about: ObjectReference,
    /// `Normal` or `Warning`.
    pub kind: &'static str,
    /// One word for programs.
    pub reason: &'static str,
    /// The message.
    pub text: String,
    /// Of an object's notes with the same reason and occasion, the API server keeps only the first.
    pub occasion: String,
}

impl Note {
    /// Says what has happened. Its text is its occasion.
    pub fn normal(about: &ObjectReference, reason: &'static str, text: String) -> Self {
        Self { about: about.clone(), kind: "Normal", reason, occasion: text.clone(), text }
    }

    /// Says what is wrong. Its text is its occasion.
    pub fn warning(about: &ObjectReference, reason: &'static str, text: String) -> Self {
        Self { kind: "Warning", ..Self::normal(about, reason, text) }
    }

    /// The same, for a text that may differ between two tellings of one thing.
    pub fn once_for(self, occasion: &str) -> Self {
        Self { occasion: occasion.to_owned(), ..self }
    }
}
