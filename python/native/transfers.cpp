// The operations that move data.
#include <deque>

#include "python/native/bindings.hpp"

namespace nfsrdma::python {
namespace {

OwnedOperation read_from(const SharedFile& file, const py::object& destination, uint64_t offset) {
    const auto memory = std::make_shared<Memory>(destination, Memory::Use::destination);
    return operation(file->connection, file->path,
                     TWIN(pread, file->handle, memory->data(), memory->size(), offset),
                     [memory](const Outcome& outcome) { return memory->filled_with(outcome.value); });
}

OwnedOperation write_to(const SharedFile& file, const py::object& source, uint64_t offset) {
    const auto memory = std::make_shared<Memory>(source, Memory::Use::source);
    return operation(file->connection, file->path,
                     TWIN(pwrite, file->handle, memory->data(), memory->size(), offset), number);
}

OwnedOperation copy_between(const SharedFile& from, uint64_t from_offset, const SharedFile& to,
                            uint64_t to_offset, uint64_t length) {
    if (from->connection != to->connection) check({-EXDEV, "the files belong to different clients"});
    return operation(to->connection, to->path,
                     TWIN(copy_range, from->handle, from_offset, to->handle, to_offset, length), number);
}

// The array of one call, with all that it points to. Each of `wanted` is a path, a destination and, for a
// range, an offset.
template <class Item>
class Batch {
public:
    explicit Batch(const py::iterable& wanted) {
        for (const py::handle& each : wanted) {
            const auto fields = each.cast<py::tuple>();
            const Part& part = parts_.emplace_back(fields[0], fields[1]);
            items.push_back(
                {.path = part.name.c_str(), .buffer = part.memory.data(), .size = part.memory.size()});
            if constexpr (requires { items.back().offset; }) items.back().offset = fields[2].cast<uint64_t>();
        }
    }

    py::list results(std::string first_failure) {
        py::list list;
        for (size_t index = 0; index < items.size(); ++index) {
            const int64_t result = items[index].result;
            Part& part = parts_[index];
            list.append(result >= 0 ? part.memory.filled_with(result)
                                    : os_error_of({result, std::exchange(first_failure, {})}, part.path));
        }
        return list;
    }

    std::vector<Item> items;

private:
    struct Part {
        Part(py::object given, const py::object& destination)
            : path(std::move(given)), name(encoded(path)), memory(destination, Memory::Use::destination) {}

        py::object path;
        std::string name;
        Memory memory;
    };
    std::deque<Part> parts_;
};

template <class Item, auto twin>
OwnedOperation read_many(const SharedConnection& self, const py::iterable& wanted) {
    const auto batch = std::make_shared<Batch<Item>>(wanted);
    const auto submit = [batch](nfsrdma_client* client, Operation* started) {
        return twin(client, batch->items.data(), batch->items.size(), Operation::callback, started);
    };
    return operation(self, py::none(), submit,
                     [batch](const Outcome& outcome) { return batch->results(outcome.message); });
}

} // namespace

void define_transfers(ConnectionClass& connections, FileClass& files) {
    connections.def("read_files", read_many<nfsrdma_whole_file, nfsrdma_read_files_async>)
        .def("read_ranges", read_many<nfsrdma_range, nfsrdma_read_ranges_async>);
    files.def("pread", read_from).def("pwrite", write_to).def("copy_range", copy_between);
}

} // namespace nfsrdma::python
