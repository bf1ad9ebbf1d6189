//! Which tests share a cluster. A test that is not listed here is dead code, which the linter refuses.

use kubeturn_e2e::suite::Set::{Core, Full, Packaging};
use kubeturn_e2e::suite::{Group, Test};
use kubeturn_e2e::{Layout, Shape};

use crate::addon_patches;
use crate::bad_changes::{early, later_node, live, useless};
use crate::{
    addons, certificates, control, daily_loop, drain, drift, encryption, etcd, examples, export, failed_reads, faults,
    files, hardening, hosts, kubelet, kubelet_files, leaving, lifetimes, pace, packaging, plan, policies, registries,
    released, repair, rotation, serving, stand_in, static_pods, surroundings, trust, upgrade, versions,
};

/// An API server that stops drops an HTTP/1.1 request whose connection it has just accepted, whoever stops it. With the
/// delay, the load balancer has let go by then, so a write that fails is kubeturn's doing.
const SHUTDOWN_DELAY: &str = "apiServer: {extraArgs: [{name: shutdown-delay-duration, value: 3s}]}";

/// In the order in which they start: the longest first, so that short ones fill the end.
pub fn all() -> Vec<Group> {
    let one = Layout::of(1, 0);
    let secrets = encryption::a_thousand_secrets_are_encrypted_rotated_and_decrypted_despite_kills_and_a_join;
    // It reads etcd's files on the node.
    let keys = encryption::neither_an_undo_nor_a_deletion_takes_a_key_away;
    let keeper = surroundings::the_keeper_of_a_floating_address_gets_the_renewed_kubeconfig;
    let upgrade = upgrade::the_configuration_outlasts_an_upgrade_and_goes_again;
    let repair = repair::a_broken_component_is_repaired_and_a_failed_restore_says_what_to_run;
    let routing = addons::broken_routing_on_the_controllers_node_is_undone_and_a_missing_addon_is_named;
    let mut groups = vec![
        three(),
        alone("secrets", Layout { kubeadm: SHUTDOWN_DELAY, ..Layout::of(1, 1) }, Test::new(Full, secrets)),
        workers_a(),
        workers_b(),
        alone(
            "cis",
            Layout { kubeadm: SHUTDOWN_DELAY, ..Layout::of(3, 1) },
            Test::new(Full, hardening::the_cis_example_leaves_no_control_open).not_on(Shape::Installer),
        ),
        every_host(),
        one_b(),
        alone("upgrade", Layout { version: Some(upgrade::OLD), ..Layout::of(2, 1) }, Test::new(Full, upgrade)),
        alone(
            "patches",
            Layout { version: Some(upgrade::OLD), ..Layout::of(1, 1) },
            Test::new(Full, addon_patches::patches_outlast_kubeadm_upgrade_and_go_again),
        ),
        releases(),
        one_c(),
        two(),
        alone("jobs", one, Test::new(Full, useless::every_job_is_proven_on_the_control_plane)),
        alone(
            "rsa",
            Layout { kubeadm: certificates::RSA, ..one },
            Test::new(Full, certificates::an_rsa_cluster_outlives_its_certificates),
        ),
        alone(
            "ecdsa",
            Layout { kubeadm: certificates::ECDSA, ..one },
            Test::new(Full, certificates::an_ecdsa_cluster_outlives_its_certificates),
        ),
        alone("keys", one, Test::new(Core, keys).not_on(Shape::ExternalEtcd)),
        one_a(),
        pace(),
        stand_ins(),
        alone(
            "blame",
            Layout::of(1, 1),
            Test::new(Full, pace::what_a_drain_or_a_restart_of_etcd_does_is_not_blamed_on_the_change),
        ),
        alone("daily", Layout::of(1, 1), Test::new(Core, daily_loop::a_cluster_is_adopted_changed_and_rolled_back)),
        alone("review", Layout::of(1, 1), Test::new(Full, daily_loop::a_plan_needs_no_logs_and_a_wait_is_explained)),
        proofs(),
        surroundings(),
        alone("starts", one, Test::new(Full, live::the_node_catches_what_only_a_real_start_shows)),
        alone("joins", one, Test::new(Full, upgrade::nodes_that_join_in_mid_rollout_or_under_an_old_name_are_new)),
        one_d(),
        hosts(),
        // An empty spec would bring back the flag that broke the scheduler, so this cluster cannot be restored.
        alone("repair", one, Test::new(Full, repair)),
        alone("routing", one, Test::new(Full, routing)),
        alone("keeper", one, Test::new(Full, keeper).only_on(Shape::FloatingAddress)),
        packaging(),
    ];
    groups.splice(1..1, certificate_lives());
    groups.splice(1..1, rotations());
    groups.splice(1..1, upgrades());
    groups
}

/// None can be taken back.
fn upgrades() -> [Group; 4] {
    let small = Layout { version: Some(upgrade::OLD), ..Layout::of(1, 1) };
    let large = Layout { planes: 3, kubeadm: SHUTDOWN_DELAY, ..small };
    // Kubespray's clusters are refused.
    let own = |test: Test| test.not_on(Shape::Installer);
    let emergencies = Test::new(Full, etcd::a_full_etcd_is_cleared_and_a_restored_one_stops_kubeturn);
    [
        alone("version", small, own(Test::new(Core, versions::one_field_is_checked_and_then_upgrades_every_process))),
        alone("version-3", large, own(Test::new(Full, versions::three_nodes_are_upgraded_with_no_failed_write))),
        alone(
            "version-faults",
            small,
            own(Test::new(Full, versions::an_upgrade_is_stopped_taken_back_and_outlasts_power_cuts)),
        ),
        alone("etcd", Layout::of(1, 0), emergencies.not_on(Shape::ExternalEtcd)),
    ]
}

/// Each leaves other keys or another endpoint than it found.
fn rotations() -> [Group; 6] {
    use rotation::{authority, endpoint, keys};
    let (small, large) = (Layout::of(1, 1), Layout { kubeadm: SHUTDOWN_DELAY, ..Layout::of(3, 1) });
    let three_keys = keys::the_etcd_ca_the_front_proxy_ca_and_the_service_account_key_are_replaced;
    let killed = authority::the_cluster_ca_is_replaced_although_the_controller_is_killed_in_every_phase;
    let upgraded = authority::a_replacement_outlasts_an_upgrade_and_is_abandoned;
    let grown = endpoint::a_cluster_without_an_endpoint_gets_one_and_grows;
    let moved = Test::new(Full, endpoint::the_endpoint_moves_and_the_old_address_is_switched_off);
    [
        alone("new-ca", small, Test::new(Core, authority::a_new_cluster_ca_revokes_a_leaked_admin_conf)),
        alone("ca-kills", large, Test::new(Full, killed)),
        alone("new-keys", large, Test::new(Full, three_keys).not_on(Shape::ExternalEtcd)),
        alone("ca-back", Layout { version: Some(upgrade::OLD), ..small }, Test::new(Full, upgraded)),
        // Only there does the lab have a load balancer that can take a second address.
        alone("move", large, moved.not_on(Shape::FloatingAddress)),
        alone("grow", small, Test::new(Full, grown).only_on(Shape::NoEndpoint)),
    ]
}

/// Each leaves other certificates than it found, so none shares its cluster.
fn certificate_lives() -> [Group; 5] {
    let (small, large) = (Layout::of(1, 1), Layout::of(3, 1));
    let short = |layout| Layout { kubeadm: lifetimes::SHORT_CA, ..layout };
    let verified = serving::kubelets_are_verified_from_one_field_and_logs_work_on_the_way_there_and_back;
    let rescued = lifetimes::a_cluster_whose_certificates_have_expired_is_rescued_with_one_command_on_each_node;
    // These issue etcd's certificates too.
    let own_etcd = |test: Test| test.not_on(Shape::ExternalEtcd);
    [
        alone("serving", small, Test::new(Core, verified)),
        alone(
            "lifetimes",
            short(small),
            own_etcd(Test::new(Core, lifetimes::a_ca_is_extended_before_its_end_and_rescued_after_it)),
        ),
        alone(
            "extension",
            short(large),
            own_etcd(Test::new(Full, lifetimes::a_ca_is_extended_on_every_node_while_writes_go_on)),
        ),
        alone("rescue", large, own_etcd(Test::new(Full, rescued))),
        alone(
            "own-tls",
            small,
            Test::new(Full, serving::a_kubelet_with_a_certificate_of_its_own_stops_the_second_step),
        ),
    ]
}

fn alone(name: &'static str, layout: Layout, test: Test) -> Group {
    Group { name, layout, tests: vec![test] }
}

fn three() -> Group {
    Group {
        name: "three",
        layout: Layout { kubeadm: SHUTDOWN_DELAY, ..Layout::of(3, 1) },
        tests: vec![
            Test::new(Core, static_pods::three_nodes_take_a_change_and_give_it_back),
            Test::new(Full, later_node::a_failure_on_the_third_node_puts_the_first_two_back),
            Test::new(Full, faults::one_rollout_outlasts_lost_nodes_processes_and_networks).spends_cluster(),
        ],
    }
}

fn two() -> Group {
    Group {
        name: "two",
        layout: Layout { kubeadm: export::KUBEADM, ..Layout::of(2, 0) },
        tests: vec![
            Test::new(Full, useless::a_leader_that_starts_no_jobs_is_undone_on_every_node),
            Test::new(Full, control::a_rollout_waits_for_whatever_the_user_asks),
            Test::new(Full, certificates::new_names_are_served_and_renewal_restarts_only_what_it_must),
            Test::new(Full, export::applying_an_export_restarts_nothing).spends_cluster(),
        ],
    }
}

fn workers_a() -> Group {
    Group {
        name: "workers-a",
        layout: Layout::of(1, 2),
        tests: vec![
            Test::new(Core, addons::kube_proxy_changes_mode_and_undoes_a_bad_configuration),
            Test::new(Core, kubelet::a_kubelet_that_crashes_is_undone_and_a_good_change_reaches_every_node),
            Test::new(Full, addons::a_kube_proxy_that_would_not_work_is_stopped_or_undone),
            Test::new(Full, kubelet::a_bad_kubelet_change_is_stopped),
            Test::new(Full, kubelet::a_worker_that_loses_power_catches_up),
            Test::new(Full, kubelet::two_pools_take_their_settings_and_give_them_back).spends_cluster(),
        ],
    }
}

fn workers_b() -> Group {
    Group {
        name: "workers-b",
        layout: Layout::of(1, 2),
        tests: vec![
            Test::new(Core, addons::coredns_changes_and_is_undone_without_a_failed_lookup),
            Test::new(Core, drift::a_repair_that_fails_is_undone_and_a_retry_corrects_the_drift),
            Test::new(Core, failed_reads::an_addon_that_cannot_be_read_holds_up_no_other_work),
            Test::new(Full, addons::a_bad_corefile_never_reaches_a_serving_pod_and_drift_is_named),
            Test::new(Full, plan::a_plan_shows_everything_and_changes_nothing),
            Test::new(Full, drain::a_blocked_drain_names_its_obstacle_and_tries_again),
            Test::new(Full, drift::what_the_spec_names_is_reported_and_corrected_and_the_rest_is_left),
        ],
    }
}

fn every_host() -> Group {
    Group {
        name: "every-host",
        layout: Layout::of(1, 1),
        tests: vec![
            Test::new(Core, registries::an_image_is_pulled_through_a_mirror_and_a_dead_one_is_stopped),
            Test::new(Core, kubelet_files::a_provider_and_a_profile_are_delivered_and_bad_ones_are_not),
            Test::new(Core, hardening::modes_are_tightened_put_back_and_given_back),
            Test::new(Full, registries::what_containerd_has_already_is_kept_or_named),
        ],
    }
}

fn one_a() -> Group {
    // Without an endpoint there is no three-node test, so the worker is here.
    let workers = usize::from(Shape::NoEndpoint.is_on());
    Group {
        name: "one-a",
        // One cluster keeps runc and real syncs, as most users have them.
        layout: Layout { is_thrifty: false, ..Layout::of(1, workers) },
        tests: vec![
            Test::new(Core, live::an_etcd_that_crashes_is_undone_with_its_data).not_on(Shape::ExternalEtcd),
            Test::new(Core, static_pods::one_node_undoes_a_crash_and_a_power_cut_and_restarts_only_when_it_must),
        ],
    }
}

fn pace() -> Group {
    Group {
        name: "pace",
        layout: Layout::of(2, 0),
        tests: vec![
            Test::new(Core, pace::nodes_share_a_rehearsal_and_a_file_is_reloaded),
            Test::new(Full, pace::a_node_that_differs_rehearses_alone_and_a_failed_reload_is_undone),
        ],
    }
}

fn stand_ins() -> Group {
    // The keeper of a floating address does not use a stand-in.
    let by_default = Test::new(Core, stand_in::by_default_no_request_fails_and_a_firewall_is_named_in_the_plan);
    Group {
        name: "stand-in",
        layout: Layout::of(1, 1),
        tests: vec![
            by_default.not_on(Shape::FloatingAddress),
            Test::new(Full, stand_in::one_node_has_no_outage_and_nothing_is_left_behind).spends_cluster(),
        ],
    }
}

fn proofs() -> Group {
    Group {
        name: "proofs",
        layout: Layout::of(1, 0),
        tests: vec![
            Test::new(Core, useless::a_lost_job_stops_a_change_in_rehearsal_or_undoes_it),
            Test::new(Core, repair::the_last_change_is_taken_back_with_no_api_and_stays_so),
        ],
    }
}

fn surroundings() -> Group {
    use surroundings as it;
    Group {
        name: "surroundings",
        layout: Layout::of(1, 1),
        tests: vec![
            Test::new(Core, policies::a_policy_is_named_before_any_cordon_and_a_webhook_keeps_its_last_pod),
            Test::new(Core, addon_patches::corednss_replicas_are_spread_and_a_misspelt_patch_is_refused),
            Test::new(Full, addon_patches::a_bad_patch_is_refused_or_undone_and_an_edit_is_adopted),
            Test::new(Full, drain::a_budget_that_waits_for_the_cordon_is_waited_for),
            Test::new(Full, it::a_kubelet_is_rehearsed_on_any_runtime_and_systemd_reloads_only_for_a_new_unit),
            Test::new(Full, it::canaries_pass_a_network_policy_and_a_dead_node_and_a_dns_cache_is_seen)
                .spends_cluster(),
        ],
    }
}

fn hosts() -> Group {
    use surroundings as it;
    Group {
        name: "hosts",
        layout: Layout::of(1, 0),
        tests: vec![
            Test::new(Full, it::a_rehearsal_copes_with_a_large_log_many_addresses_and_being_stopped),
            Test::new(Full, it::an_api_server_without_its_capability_is_refused_and_would_not_start),
            Test::new(Full, it::an_installers_file_guards_encryption_and_kubeadm_is_found_beside_the_kubelet),
        ],
    }
}

fn one_b() -> Group {
    Group {
        name: "one-b",
        layout: Layout::of(1, 0),
        tests: vec![
            Test::new(Full, hosts::an_unfit_host_stops_the_rollout_before_any_write),
            Test::new(Full, live::the_node_catches_harm_to_the_api_server),
            Test::new(Full, examples::each_example_has_its_effect).spends_cluster(),
        ],
    }
}

fn one_c() -> Group {
    Group {
        name: "one-c",
        layout: Layout::of(1, 0),
        tests: vec![
            Test::new(Full, early::most_bad_changes_never_touch_a_node),
            Test::new(Full, repair::node_restore_brings_back_an_api_server_with_no_api),
            Test::new(Full, files::referenced_files_roll_stay_secret_and_reach_a_prepared_node).spends_cluster(),
        ],
    }
}

fn one_d() -> Group {
    Group {
        name: "one-d",
        layout: Layout::of(1, 0),
        tests: vec![
            Test::new(Full, packaging::the_packaged_chart_upgrades_its_crds_and_keeps_them),
            Test::new(Full, trust::an_agent_can_write_its_own_record_and_nothing_else),
            Test::new(Full, encryption::a_hand_made_configuration_is_left_alone).spends_cluster(),
        ],
    }
}

fn releases() -> Group {
    Group {
        name: "releases",
        layout: Layout::of(1, 1),
        tests: vec![
            Test::new(Full, useless::a_worker_proves_its_jobs_unless_they_are_waived_or_broken_already),
            Test::new(Full, leaving::kubeturn_can_go_at_any_time_come_back_and_leave_no_trace),
            Test::new(Full, released::an_upgrade_in_mid_rollout_loses_nothing_and_later_records_are_left_alone)
                .spends_cluster(),
        ],
    }
}

fn packaging() -> Group {
    Group {
        name: "packaging",
        layout: Layout::of(1, 1),
        tests: vec![
            Test::new(Packaging, packaging::cargo_installs_it_from_a_git_url),
            Test::new(Packaging, packaging::the_readme_works_word_for_word_in_a_fresh_clone).spends_cluster(),
        ],
    }
}
