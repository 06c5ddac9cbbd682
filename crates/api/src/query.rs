//! Finding, filtering and paging pods.

use ration_proto::v1::{ListPodsRequest, ListPodsResponse, Pod};
use tonic::Status;

use crate::fleet::NodeView;
use crate::packed::{PackedPod, hash};
use crate::selector::Selector;

const USUAL_PAGE: usize = 1000;
const LARGEST_PAGE: usize = 5000;

/// A pod, and its node.
type Found<'a> = (&'a PackedPod, &'a NodeView);

fn shown((pod, view): Found) -> Pod {
    Pod { stale: view.stale, ..pod.unpack() }
}

/// The order of a listing. Its last part tells an ended pod from its namesakes.
fn place<'a>(&(pod, view): &Found<'a>) -> (&'a str, &'a str, &'a str, u64) {
    let (namespace, name) = pod.key();
    (namespace, name, &view.node.name, ending(pod.end_time_unix_seconds()))
}

fn ending(unix_seconds: Option<f64>) -> u64 {
    unix_seconds.map_or(u64::MAX, f64::to_bits)
}

fn token(Pod { namespace, name, node, end_time_unix_seconds, .. }: &Pod) -> String {
    format!("{namespace}\0{name}\0{node}\0{}", ending(*end_time_unix_seconds))
}

/// The pods that a request's filters pick. A pod with no namespace is in every one.
fn matching<'a>(
    nodes: &'a [NodeView],
    request: &ListPodsRequest,
) -> Result<Vec<Found<'a>>, Status> {
    let ListPodsRequest { namespace, node, owner, account, label_selector, .. } = request;
    let selector = Selector::parse(label_selector).map_err(Status::invalid_argument)?;
    let passes = |filter: &str, value: &str| filter.is_empty() || filter == value;
    let is_theirs = |pod: Pod| {
        // A `per_user` account's name takes in every user's.
        let mut accounts = pod.account.split('/').take(1).chain([pod.account.as_str()]);
        passes(owner, &pod.owner) && accounts.any(|it| passes(account, it))
    };
    let hashes = ["", namespace].map(hash);
    let is_in_namespace = |pod: &&PackedPod| {
        namespace.is_empty()
            || hashes.contains(&pod.namespace_hash) && ["", namespace].contains(&pod.key().0)
    };
    // Only the filters that are given are worth unpacking for.
    let is_picked = |pod: &&PackedPod| {
        (owner.is_empty() && account.is_empty() || is_theirs(pod.outline()))
            && (label_selector.is_empty() || selector.matches(&pod.labels()))
    };
    let mut found = Vec::new();
    for view in nodes.iter().filter(|view| passes(node, &view.node.name)) {
        let ended = if request.include_ended { &*view.ended } else { &[] };
        let pods = view.pods.iter().chain(ended).filter(is_in_namespace);
        found.extend(pods.filter(is_picked).map(|pod| (pod, view)));
    }
    Ok(found)
}

/// The first `count` pods of a listing, in order.
fn first(count: usize, mut found: Vec<Found>) -> Vec<Pod> {
    let order = |a: &Found, b: &Found| place(a).cmp(&place(b));
    if found.len() > count {
        found.select_nth_unstable_by(count, order);
        found.truncate(count);
    }
    found.sort_unstable_by(order);
    found.into_iter().map(shown).collect()
}

/// For a watch. Its reader may stall with a whole list in our memory, so that is one page at most.
pub(crate) fn all(nodes: &[NodeView], request: &ListPodsRequest) -> Result<Vec<Pod>, Status> {
    let found = matching(nodes, request)?;
    if found.len() > LARGEST_PAGE {
        return Err(Status::resource_exhausted(format!(
            "a watch covers at most {LARGEST_PAGE} pods: narrow it, or list in pages"
        )));
    }
    Ok(first(LARGEST_PAGE, found))
}

/// A token names the last pod of its page, so it holds as pods come and go, and on any replica.
pub(crate) fn page(
    nodes: &[NodeView],
    request: &ListPodsRequest,
) -> Result<ListPodsResponse, Status> {
    let mut found = matching(nodes, request)?;
    let invalid = || Status::invalid_argument("that page token did not come from this API");
    match request.page_token.split('\0').collect::<Vec<_>>()[..] {
        [""] => {}
        [namespace, name, node, end] => {
            let last = (namespace, name, node, end.parse().map_err(|_| invalid())?);
            found.retain(|found| place(found) > last);
        }
        _ => return Err(invalid()),
    }
    let size = if request.page_size == 0 {
        USUAL_PAGE
    } else {
        (request.page_size as usize).min(LARGEST_PAGE)
    };
    let has_more = found.len() > size;
    let pods = first(size, found);
    let next_page_token = pods.last().filter(|_| has_more).map(token).unwrap_or_default();
    Ok(ListPodsResponse { pods, next_page_token })
}

/// The pod that `user` started as `name`, while another user had a pod of that name.
pub(crate) fn own_namesake(nodes: &[NodeView], name: &str, user: &str) -> Option<Pod> {
    let pods = nodes.iter().flat_map(|view| view.pods.iter());
    let name = Pod::namesake(name, user);
    pods.filter(|pod| pod.key().1 == name).map(PackedPod::unpack).find(|pod| pod.owner == user)
}

/// The pod that `name` means. That is `namespace/name`, or a bare name: in `namespace` if it is there,
/// else outside Kubernetes, else with no `namespace` given, in whichever has it.
pub(crate) fn locate(
    nodes: &[NodeView],
    name: &str,
    namespace: &str,
    node: &str,
) -> Result<Pod, Status> {
    let (wanted, bare) = name.split_once('/').unwrap_or((namespace, name));
    let rank = |(pod, NodeView { stale, .. }): &Found| match pod.key().0 {
        theirs if theirs == wanted => Some((0, *stale)),
        "" if bare == name => Some((1, *stale)),
        _ => wanted.is_empty().then_some((1, *stale)),
    };
    let on_node = nodes.iter().filter(|view| node.is_empty() || view.node.name == node);
    let named = on_node.flat_map(|view| {
        view.pods.iter().filter(|pod| pod.key().1 == bare).map(move |pod| (pod, view))
    });
    let mut ranked: Vec<_> = named.filter_map(|found| Some((rank(&found)?, found))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    match ranked[..] {
        [] if wanted.is_empty() || bare != name => {
            Err(Status::not_found(format!("there is no pod named {name:?}")))
        }
        [] => Err(Status::not_found(format!(
            "there is no pod named {name:?} in the namespace {wanted:?}"
        ))),
        [(best, (a, _)), (next, (b, _)), ..] if best == next => {
            let (a, b) = (a.unpack(), b.unpack());
            Err(Status::invalid_argument(if a.namespace == b.namespace {
                format!("{name:?} is on both {} and {}: give its node", a.node, b.node)
            } else {
                format!(
                    "{name:?} could be {} or {}: give its namespace",
                    a.full_name(),
                    b.full_name()
                )
            }))
        }
        [(_, found), ..] => Ok(shown(found)),
    }
}

#[cfg(test)]
mod tests {
    use ration_proto::v1::{Node, Report};

    use super::*;

    fn node(name: &str, stale: bool, pods: &[&str]) -> NodeView {
        let pod = |full: &&str| {
            let (namespace, pod) = full.split_once('/').unwrap_or(("", full));
            Pod {
                namespace: namespace.into(),
                name: pod.into(),
                node: name.into(),
                ..Pod::default()
            }
        };
        let node = Some(Node { name: name.into(), ..Node::default() });
        NodeView {
            stale,
            ..Report { node, pods: pods.iter().map(pod).collect(), ended: None }.into()
        }
    }

    #[test]
    fn a_name_means_the_one_pod_that_it_can() {
        let nodes = [
            node("n1", false, &["a/web", "b/web", "a/db", "b/job", "job", "twin"]),
            node("n2", true, &["a/db"]),
            node("n3", false, &["twin"]),
        ];
        for (name, namespace, node, expected) in [
            ("b/web", "a", "", "b/web on n1"),
            ("web", "a", "", "a/web on n1"),
            ("db", "", "", "a/db on n1"),
            ("job", "", "", "job on n1"),
            ("job", "a", "", "job on n1"),
            ("job", "b", "", "b/job on n1"),
            ("twin", "", "n3", "twin on n3"),
            ("web", "", "", "\"web\" could be a/web or b/web: give its namespace"),
            ("twin", "", "", "\"twin\" is on both n1 and n3: give its node"),
            ("db", "b", "", "there is no pod named \"db\" in the namespace \"b\""),
            ("a/job", "", "", "there is no pod named \"a/job\""),
        ] {
            let found = locate(&nodes, name, namespace, node)
                .map(|pod| format!("{} on {}", pod.full_name(), pod.node));
            assert_eq!(found.unwrap_or_else(|status| status.message().to_owned()), expected);
        }
    }

    #[test]
    fn pages_list_each_pod_once_even_if_the_last_one_shown_goes() {
        let mut request =
            ListPodsRequest { namespace: "a".into(), page_size: 2, ..Default::default() };
        let names =
            |page: &ListPodsResponse| page.pods.iter().map(Pod::full_name).collect::<Vec<_>>();
        let first =
            page(&[node("n", false, &["a/2", "a/1", "b/1", "host", "a/3"])], &request).unwrap();
        assert_eq!(names(&first), ["host", "a/1"]);
        request.page_token = first.next_page_token;
        let second = page(&[node("n", true, &["a/2", "a/3", "b/1"])], &request).unwrap();
        assert_eq!(names(&second), ["a/2", "a/3"]);
        assert!(second.next_page_token.is_empty() && second.pods[0].stale);
        request.page_token = "made up".into();
        assert!(page(&[], &request).is_err());
    }

    #[test]
    fn fuzz_page_tokens() {
        let nodes = [node("n", false, &["a/1", "a/2", "b/1"])];
        ration_fuzz::text(&[&token(&nodes[0].pods[0].unpack())], |text| {
            let request =
                ListPodsRequest { page_token: text.into(), page_size: 2, ..Default::default() };
            assert!(page(&nodes, &request).map_or(true, |page| page.pods.len() <= 2));
        });
    }
}
