// Orders a stream with amqplib, and prints the runs that the reply names. First: npm install
import amqp from "amqplib";

const [customer] = process.argv.slice(2);
const order = { type: "order", stream: "invoices", vars: { CUSTOMER: customer } };

const connection = await amqp.connect(process.env.PUBLISHER_URL);
try {
  const channel = await connection.createConfirmChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true });
  const answered = new Promise((resolve) => channel.consume(queue, resolve, { noAck: true }));

  // With the id, running this again for one customer orders nothing more.
  channel.publish(process.env.PUBLISHER_EXCHANGE, "", Buffer.from(JSON.stringify(order)), {
    messageId: `inv-${customer}`,
    replyTo: queue,
  });
  await channel.waitForConfirms();

  const reply = JSON.parse((await answered).content);
  if (!reply.ok) throw new Error(reply.error);
  console.log(...reply.runs);
} finally {
  await connection.close();
}
