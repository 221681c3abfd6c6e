//! A service's part in Consul's service mesh.

use super::{Gateway, Identity, Labels, LogConfig, Opaque, Resources, VolumeMount};
use crate::Period;
use crate::block::job_block;

job_block! {
    /// A service's part in the mesh.
    pub struct Connect {
        /// Whether the task speaks the mesh's protocol itself.
        native "Native": bool,
        /// The proxy beside it.
        sidecar_service "SidecarService": Option<SidecarService>,
        /// Changes to the task that runs the proxy.
        sidecar_task "SidecarTask": Option<SidecarTask>,
        /// The gateway that it is.
        gateway "Gateway": Option<Gateway>,
    }
}

job_block! {
    /// The proxy beside a service, as Consul sees it.
    pub struct SidecarService {
        /// Its tags; by default those of the service.
        tags "Tags": Vec<String>,
        /// Its metadata.
        meta "Meta": Labels,
        /// The label of its port.
        port "Port": String,
        /// What it forwards.
        proxy "Proxy": Option<Proxy>,
        /// Whether it goes without its TCP check.
        disable_default_tcp_check "DisableDefaultTCPCheck": bool,
    }
}

job_block! {
    /// What a sidecar forwards.
    pub struct Proxy {
        /// Where the service listens.
        local_service_address "LocalServiceAddress": String,
        /// The service's port there.
        local_service_port "LocalServicePort": u16,
        /// The services that it makes reachable.
        upstreams "Upstreams": Vec<Upstream>,
        /// The paths that it lets through from outside the mesh.
        expose "Expose": Option<Expose>,
        /// The older spelling of `expose`.
        expose_config "ExposeConfig": Option<Expose>,
        /// Sends all the allocation's traffic through it.
        transparent_proxy "TransparentProxy": Option<TransparentProxy>,
        /// The proxy's own settings.
        config "Config": Opaque,
    }
}

job_block! {
    /// Another service, made reachable on a local port or socket.
    pub struct Upstream {
        /// Its name.
        destination_name "DestinationName": String,
        /// Its namespace.
        destination_namespace "DestinationNamespace": String,
        /// Its admin partition.
        destination_partition "DestinationPartition": String,
        /// The peered cluster that has it.
        destination_peer "DestinationPeer": String,
        /// `service` or `prepared_query`.
        destination_type "DestinationType": String,
        /// Its datacenter.
        datacenter "Datacenter": String,
        /// The local address.
        local_bind_address "LocalBindAddress": String,
        /// The local port.
        local_bind_port "LocalBindPort": u16,
        /// The local socket.
        local_bind_socket_path "LocalBindSocketPath": String,
        /// That socket's permissions.
        local_bind_socket_mode "LocalBindSocketMode": String,
        /// The way to another datacenter.
        mesh_gateway "MeshGateway": Option<UpstreamGateway>,
        /// The proxy's own settings for it.
        config "Config": Opaque,
    }
}

job_block! {
    /// The way to an upstream in another datacenter.
    pub struct UpstreamGateway {
        /// `local`, `remote` or `none`.
        mode "Mode": String,
    }
}

job_block! {
    /// Paths that a proxy lets through from outside the mesh.
    pub struct Expose {
        /// The paths.
        paths "Paths": Vec<ExposePath>,
        /// The older spelling of `paths`.
        path "Path": Vec<ExposePath>,
    }
}

job_block! {
    /// One path that a proxy lets through.
    pub struct ExposePath {
        /// The path.
        path "Path": String,
        /// `http` or `http2`.
        protocol "Protocol": String,
        /// The service's port for it.
        local_path_port "LocalPathPort": u16,
        /// The label of the port that it is reached on.
        listener_port "ListenerPort": String,
    }
}

job_block! {
    /// What is redirected through a proxy.
    pub struct TransparentProxy {
        /// The user that the proxy runs as.
        uid "UID": String,
        /// The proxy's port for traffic going out.
        outbound_port "OutboundPort": u16,
        /// Ports, by label or number, on which traffic comes in directly.
        exclude_inbound_ports "ExcludeInboundPorts": Vec<String>,
        /// Ports to which it goes out directly.
        exclude_outbound_ports "ExcludeOutboundPorts": Vec<u16>,
        /// Networks to which it goes out directly.
        exclude_outbound_cidrs "ExcludeOutboundCIDRs": Vec<String>,
        /// Users whose traffic goes out directly.
        exclude_uids "ExcludeUIDs": Vec<String>,
        /// Whether names are resolved without Consul.
        no_dns "NoDNS": bool,
    }
}

job_block! {
    /// Changes to the task that runs a proxy. What is empty stays as it would be.
    pub struct SidecarTask {
        /// Its name.
        name "Name": String,
        /// Its driver.
        driver "Driver": String,
        /// Its user.
        user "User": String,
        /// Its driver's settings.
        config "Config": Opaque,
        /// Its environment.
        env "Env": Labels,
        /// Its `meta`.
        meta "Meta": Labels,
        /// Its resources.
        resources "Resources": Option<Resources>,
        /// Its logs.
        logs "LogConfig": Option<LogConfig>,
        /// Its `kill_signal`.
        kill_signal "KillSignal": String,
        /// Its `kill_timeout`.
        kill_timeout "KillTimeout": Option<Period>,
        /// Its `shutdown_delay`.
        shutdown_delay "ShutdownDelay": Option<Period>,
        /// Its volumes.
        volume_mounts "VolumeMounts": Vec<VolumeMount>,
        /// Its identities.
        identities "Identities": Vec<Identity>,
    }
}
