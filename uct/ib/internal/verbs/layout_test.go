//go:build rdma

package verbs

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
)

// layoutValues maps a C expression to the value that the binding takes it to have.
type layoutValues map[string]uintptr

// fields takes a C name for each named field of T, in order; "-" marks one that C lacks.
func fields[T any](t *testing.T, f layoutValues, c, names string) {
	list := strings.Fields(names)
	for field := range reflect.TypeFor[T]().Fields() {
		if field.Name == "_" {
			continue
		}
		if len(list) == 0 {
			t.Fatalf("%s has no C name for %s", c, field.Name)
		}
		if name := list[0]; name != "-" {
			f[fmt.Sprintf("offsetof(struct %s, %s)", c, name)] = field.Offset
			f[fmt.Sprintf("sizeof(((struct %s *)0)->%s)", c, name)] = field.Type.Size()
		}
		list = list[1:]
	}
}

func TestLayoutsMatchTheHeader(t *testing.T) {
	f := layoutValues{
		"sizeof(struct ibv_device_attr)": unsafe.Sizeof(DeviceAttr{}), "sizeof(struct ibv_gid_entry)": unsafe.Sizeof(GIDEntry{}),
		"sizeof(struct ibv_async_event)": unsafe.Sizeof(Event{}), "sizeof(struct ibv_wc)": unsafe.Sizeof(WC{}),
		"sizeof(struct ibv_qp_attr)": unsafe.Sizeof(qpAttr{}), "sizeof(struct ibv_qp_init_attr)": unsafe.Sizeof(qpInitAttr{}),
		"sizeof(struct ibv_srq_init_attr)": unsafe.Sizeof(srqInitAttr{}), "sizeof(struct ibv_sge)": unsafe.Sizeof(SGE{}),
		"sizeof(struct ibv_send_wr)": unsafe.Offsetof(SendWR{}.bad), "sizeof(struct ibv_recv_wr)": unsafe.Offsetof(RecvWR{}.bad),
		"offsetof(struct ibv_send_wr, wr.rdma.remote_addr)": unsafe.Offsetof(SendWR{}.RemoteAddress),
		"offsetof(struct ibv_send_wr, wr.rdma.rkey)":        unsafe.Offsetof(SendWR{}.KeyOrOperand),

		fmt.Sprint("sizeof(struct ibv_port_attr) <= ", unsafe.Sizeof(PortAttr{})): 1,

		"IBV_TRANSPORT_IB": TransportIB, "IBV_ATOMIC_NONE": AtomicNone, "IBV_ATOMIC_HCA": AtomicHCA, "IBV_ATOMIC_GLOB": AtomicGlobal,
		"IBV_PORT_INIT": uintptr(PortInit), "IBV_PORT_ACTIVE": uintptr(PortActive), "IBV_MTU_256": uintptr(MTU256), "IBV_MTU_4096": uintptr(MTU4096),
		"IBV_LINK_LAYER_ETHERNET": LinkEthernet, "IBV_QPF_GRH_REQUIRED": GRHRequired,
		"IBV_GID_TYPE_IB": uintptr(GIDInfiniBand), "IBV_GID_TYPE_ROCE_V1": uintptr(GIDRoCEv1), "IBV_GID_TYPE_ROCE_V2": uintptr(GIDRoCEv2),
		"IBV_EVENT_QP_FATAL": uintptr(EventQPFatal), "IBV_EVENT_QP_REQ_ERR": uintptr(EventQPBadRequest),
		"IBV_EVENT_QP_ACCESS_ERR": uintptr(EventQPAccessError), "IBV_EVENT_DEVICE_FATAL": uintptr(EventDeviceFatal),
		"IBV_ACCESS_LOCAL_WRITE": uintptr(LocalWrite), "IBV_ACCESS_REMOTE_WRITE": uintptr(RemoteWrite),
		"IBV_ACCESS_REMOTE_READ": uintptr(RemoteRead), "IBV_ACCESS_REMOTE_ATOMIC": uintptr(RemoteAtomic),
		"IBV_QPT_RC": qpReliable, "IBV_QPS_INIT": stateInit, "IBV_QPS_RTR": stateReadyToReceive, "IBV_QPS_RTS": stateReadyToSend, "IBV_QPS_ERR": stateError,
		"IBV_WR_RDMA_WRITE": uintptr(OpWrite), "IBV_WR_SEND_WITH_IMM": uintptr(OpSendImm), "IBV_WR_RDMA_READ": uintptr(OpRead),
		"IBV_WR_ATOMIC_CMP_AND_SWP": uintptr(OpCompareSwap), "IBV_WR_ATOMIC_FETCH_AND_ADD": uintptr(OpFetchAdd),
		"IBV_SEND_SIGNALED": SendSignaled, "IBV_SEND_INLINE": SendInline,

		"IBV_QP_STATE|IBV_QP_PKEY_INDEX|IBV_QP_PORT|IBV_QP_ACCESS_FLAGS":                                                      maskInit,
		"IBV_QP_STATE|IBV_QP_AV|IBV_QP_PATH_MTU|IBV_QP_DEST_QPN|IBV_QP_RQ_PSN|IBV_QP_MAX_DEST_RD_ATOMIC|IBV_QP_MIN_RNR_TIMER": maskReadyToReceive,
		"IBV_QP_STATE|IBV_QP_SQ_PSN|IBV_QP_TIMEOUT|IBV_QP_RETRY_CNT|IBV_QP_RNR_RETRY|IBV_QP_MAX_QP_RD_ATOMIC":                 maskReadyToSend,
	}
	for name, status := range map[string]WCStatus{
		"SUCCESS": StatusOK, "LOC_LEN_ERR": StatusLocalLength, "LOC_QP_OP_ERR": StatusLocalOperation, "LOC_PROT_ERR": StatusLocalProtection,
		"WR_FLUSH_ERR": StatusFlushed, "MW_BIND_ERR": StatusWindowBind, "BAD_RESP_ERR": StatusBadResponse, "LOC_ACCESS_ERR": StatusLocalAccess,
		"REM_INV_REQ_ERR": StatusRemoteInvalid, "REM_ACCESS_ERR": StatusRemoteAccess, "REM_OP_ERR": StatusRemoteOperation,
		"RETRY_EXC_ERR": StatusRetries, "RNR_RETRY_EXC_ERR": StatusRNRRetries, "REM_ABORT_ERR": StatusRemoteAborted,
		"FATAL_ERR": StatusFatal, "GENERAL_ERR": StatusGeneral,
	} {
		f["IBV_WC_"+name] = uintptr(status)
	}
	fields[Device](t, f, "ibv_device", "transport_type name")
	fields[Context](t, f, "ibv_context", "device ops.poll_cq ops.req_notify_cq ops.post_srq_recv ops.post_send async_fd")
	fields[DeviceAttr](t, f, "ibv_device_attr", `fw_ver max_mr_size vendor_id vendor_part_id max_qp max_qp_wr max_cqe max_mr
		max_qp_rd_atom max_qp_init_rd_atom atomic_cap max_srq max_srq_wr phys_port_cnt`)
	fields[PortAttr](t, f, "ibv_port_attr", "state active_mtu gid_tbl_len max_msg_sz lid active_width active_speed link_layer flags")
	fields[GIDEntry](t, f, "ibv_gid_entry", "gid gid_index port_num gid_type ndev_ifindex")
	fields[Event](t, f, "ibv_async_event", "element event_type")
	fields[PD](t, f, "ibv_pd", "context")
	fields[MR](t, f, "ibv_mr", "lkey rkey")
	fields[Channel](t, f, "ibv_comp_channel", "fd")
	fields[CQ](t, f, "ibv_cq", "context")
	fields[SRQ](t, f, "ibv_srq", "context")
	fields[srqInitAttr](t, f, "ibv_srq_init_attr", "attr.max_wr attr.max_sge")
	fields[QP](t, f, "ibv_qp", "context qp_num")
	fields[qpCap](t, f, "ibv_qp_cap", "max_send_wr max_send_sge max_inline_data")
	fields[qpInitAttr](t, f, "ibv_qp_init_attr", "send_cq recv_cq srq cap qp_type")
	fields[Address](t, f, "ibv_ah_attr", "grh.dgid grh.sgid_index grh.hop_limit grh.traffic_class dlid sl is_global port_num")
	fields[qpAttr](t, f, "ibv_qp_attr", `qp_state path_mtu rq_psn sq_psn dest_qp_num qp_access_flags ah_attr
		max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry`)
	fields[SGE](t, f, "ibv_sge", "addr length lkey")
	fields[SendWR](t, f, "ibv_send_wr", "wr_id sg_list num_sge opcode send_flags imm_data wr.atomic.remote_addr wr.atomic.compare_add wr.atomic.swap wr.atomic.rkey -")
	fields[RecvWR](t, f, "ibv_recv_wr", "wr_id next sg_list num_sge -")
	fields[WC](t, f, "ibv_wc", "wr_id status vendor_err byte_len imm_data qp_num")

	if diff := cmp.Diff(evaluate(t, slices.Sorted(maps.Keys(f))), f); diff != "" {
		t.Errorf("(-C +Go):\n%s", diff)
	}
}

// compile returns the path of what a C source becomes.
func compile(t *testing.T, source string, flags ...string) string {
	path := filepath.Join(t.TempDir(), "compiled")
	cc := exec.Command("cc", append(flags, "-x", "c", "-o", path, "-")...)
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

func evaluate(t *testing.T, expressions []string) layoutValues {
	source := "#include <stddef.h>\n#include <stdio.h>\n#include <infiniband/verbs.h>\nint main(void) {\n"
	for _, e := range expressions {
		source += fmt.Sprintf("printf(\"%%zu\\n\", (size_t)(%s));\n", e)
	}
	out, err := exec.Command(compile(t, source+"}\n")).Output()
	if err != nil {
		t.Fatal(err)
	}
	values := layoutValues{}
	for i, line := range strings.Fields(string(out)) {
		value, _ := strconv.Atoi(line)
		values[expressions[i]] = uintptr(value)
	}
	return values
}
