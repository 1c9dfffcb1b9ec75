//! Writes a configuration as a whole profile, whose assertions still mean what they did.

use itertools::iproduct;
use profile::{Assertion, Claim, Compartment, Error, Party, Profile};

/// `layout` has the compartments that the assertions of `profile` were written about.
pub fn profile_text(mut profile: Profile, layout: &[Compartment]) -> Result<String, Error> {
    let restated = profile.assertions.iter().flat_map(|assertion| {
        let claims = about_components(&assertion.claim, layout);
        claims.into_iter().map(|claim| with_claim(assertion, claim))
    });
    profile.assertions = restated.collect();
    profile.to_toml()
}

fn with_claim(assertion: &Assertion, claim: Claim) -> Assertion {
    let mut assertion = assertion.clone();
    assertion.claim = claim;
    assertion
}

/// Compartments come and go, so each is replaced by the components that it held.
fn about_components(claim: &Claim, layout: &[Compartment]) -> Vec<Claim> {
    let members = |party: &Party| match party {
        Party::Component(_) => vec![party.clone()],
        Party::Compartment(name) => {
            let named = layout.iter().filter(|it| it.name == *name);
            named.flat_map(|it| it.components.clone()).map(Party::Component).collect()
        }
    };
    match claim {
        Claim::CannotCall { caller, callee } => iproduct!(members(caller), members(callee))
            .map(|(caller, callee)| Claim::CannotCall { caller, callee })
            .collect(),
        Claim::OnlyDevice { device, users } => {
            let users = users.iter().flat_map(members).collect();
            vec![Claim::OnlyDevice { device: device.clone(), users }]
        }
    }
}
