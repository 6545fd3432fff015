import socket

from kuota.sandbox.processes import free_port


def test_no_port_is_handed_out_twice_and_a_server_can_take_it():
    ports = [free_port() for _ in range(400)]  # At random, two of so many would all but surely be the same.
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[0])).close()
