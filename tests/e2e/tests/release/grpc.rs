//! The gRPC API, from the descriptors that servers give out.

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};

use crate::golden::{Lines, assert_holds};

fn add_message(scope: &str, message: &DescriptorProto, lines: &mut Lines) {
    let name = format!("{scope}.{}", message.name());
    lines.insert(format!("message {name}"));
    for field in &message.field {
        let kind = field.type_name.clone().unwrap_or_else(|| format!("{:?}", field.r#type()));
        let label = match field.oneof_index.map(|at| usize::try_from(at).unwrap()) {
            _ if field.proto3_optional() => "optional".to_owned(),
            Some(at) => format!("oneof {}", message.oneof_decl[at].name()),
            None if field.label() == prost_types::field_descriptor_proto::Label::Repeated => {
                "repeated".to_owned()
            }
            None => "singular".to_owned(),
        };
        lines.insert(format!("field {name}.{} = {} {kind} {label}", field.name(), field.number()));
    }
    message.nested_type.iter().for_each(|nested| add_message(&name, nested, lines));
}

#[test]
fn services_methods_and_fields() {
    let mut lines = Lines::new();
    let stream = |streams| if streams { "stream " } else { "" };
    for file in FileDescriptorSet::decode(ration_proto::v1::DESCRIPTORS).unwrap().file {
        file.message_type.iter().for_each(|each| add_message(file.package(), each, &mut lines));
        for service in &file.service {
            lines.extend(service.method.iter().map(|method| {
                format!(
                    "rpc {}.{}/{}({}{}) returns ({}{})",
                    file.package(),
                    service.name(),
                    method.name(),
                    stream(method.client_streaming()),
                    method.input_type(),
                    stream(method.server_streaming()),
                    method.output_type()
                )
            }));
        }
    }
    assert_holds("grpc.txt", &lines);
}
