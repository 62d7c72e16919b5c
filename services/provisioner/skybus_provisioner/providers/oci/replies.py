"""What we read of OCI's resources."""

from datetime import datetime

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from skybus_provisioner.providers.vm.rest import Reply

NOTE_KEY = "skybus_note"


class Fields(Reply):
    model_config = ConfigDict(alias_generator=to_camel)


class Resource(Fields):
    id: str
    lifecycle_state: str
    compartment_id: str | None = None
    display_name: str | None = None
    freeform_tags: dict[str, str] | None = None
    time_created: datetime | None = None

    @property
    def is_gone(self) -> bool:
        """Its record stays in listings for hours."""
        return self.lifecycle_state in ("TERMINATED", "DETACHED")

    @property
    def is_ending(self) -> bool:
        return self.lifecycle_state == "TERMINATING"

    @property
    def age_order(self) -> tuple[float, str]:
        return self.time_created.timestamp() if self.time_created else 0, self.id

    def tag(self, key: str) -> str | None:
        return (self.freeform_tags or {}).get(key)


class Metadata(Reply):
    """Without `user_data`, which has a host key."""

    note: str | None = Field(default=None, alias=NOTE_KEY)


class Server(Resource):
    compartment_id: str
    shape: str
    time_created: datetime
    metadata: Metadata | None = None


class VnicAttachment(Resource):
    instance_id: str
    subnet_id: str | None = None
    vnic_id: str | None = None


class Vnic(Resource):
    is_primary: bool | None = None
    private_ip: str | None = None
    public_ip: str | None = None
    subnet_id: str | None = None
    nsg_ids: list[str] | None = None


class Vcn(Resource):
    default_route_table_id: str | None = None
    default_security_list_id: str | None = None


class Subnet(Resource):
    vcn_id: str
    availability_domain: str | None = None
    prohibit_public_ip_on_vnic: bool | None = None


class RouteTable(Resource):
    route_rules: list[Fields]  # Only whether there are any matters.


class Member(Fields):
    """Of a network security group."""

    vnic_id: str
    resource_id: str | None = None


class PortRange(Fields):
    min: int
    max: int


class TcpOptions(Fields):
    destination_port_range: PortRange | None = None


class SecurityRule(Fields):
    id: str
    direction: str
    protocol: str
    source: str | None = None
    destination: str | None = None
    description: str | None = None
    tcp_options: TcpOptions | None = None


class Image(Resource):
    size_in_mbs: int | None = Field(default=None, alias="sizeInMBs")


class Shape(Fields):
    shape: str
    is_billed_for_stopped_instance: bool | None = None


class Volume(Resource):
    availability_domain: str
    size_in_mbs: int = Field(alias="sizeInMBs")
    source_details: dict[str, object] | None = None


class VolumeAttachment(Resource):
    instance_id: str


class Match(Fields):
    identifier: str


class Matches(Fields):
    """Of a search."""

    items: list[Match] | None = None


class Subscription(Fields):
    region_name: str
    status: str


class Domain(Fields):
    name: str


class Limit(Fields):
    name: str | None = None
    value: int | None = None
